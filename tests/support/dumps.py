"""Dumps of generated NCCL jobs, in the form that torch writes."""

import pickle

from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation


def dump_of(sample, only_unfinished):
    ids = {group.name: at for at, group in enumerate(sample.groups)}
    used = {found.operation.group for found in sample.history}

    def entry(found):
        operation, name = found.operation, f"nccl:{found.operation.op}"
        if operation.traits.is_p2p:
            members = sample.groups[ids[operation.group]].members
            arrow = "->" if operation.op == "send" else "<-"
            name += f" {members.index(sample.rank)}{arrow}{members.index(operation.peer)}"
        return {
            "record_id": found.id,
            "pg_id": ids[operation.group],
            "profiling_name": name,
            "process_group": (operation.group, ""),
            "is_p2p": operation.traits.is_p2p,
            "collective_seq_id": found.seq,
            "p2p_seq_id": found.p2p_seq,
            "time_created_ns": int(found.created * 1e9),
            "retired": found.retired,
            "input_sizes": operation.shapes,
            "input_dtypes": ["Float"],
        }

    return {
        "version": "2.10",
        # A group that was never used is missing.
        "pg_config": {
            g.name: {"desc": "", "ranks": str(list(g.members))}
            for g in sample.groups
            if g.name in used
        },
        "entries": [entry(e) for e in sample.history if not (only_unfinished and e.retired)],
    }


def write_dumps(folder, faults, encode=pickle.dumps, only_unfinished=False):
    folder.mkdir(parents=True, exist_ok=True)
    program = parallel_job("nccl", 2, 2, 2)
    for fault, rank in faults:
        assert inject(program, fault, rank, 4 * len(program.steps[rank]) // 12 + 1)
    simulation = Simulation(program)
    for sample in simulation.snapshot(simulation.last_move + 600).ranks:
        (folder / f"trace_{sample.rank}").write_bytes(encode(dump_of(sample, only_unfinished)))


def write_full_dumps(folder, count):
    """Each has 2,000 entries of 40 frames, and all wait for rank 5."""
    frames = [{"name": "f", "filename": f"/lib/m{at}.py", "line": at} for at in range(40)]
    entries = [
        {
            "record_id": at,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": at + 1,
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": 10**18 + at,
            "retired": at < 1999,
            "frames": list(frames),
        }
        for at in range(2000)
    ]
    dumps = [{"version": "2.9", "pg_config": {}, "entries": entries[:n]} for n in (2000, 1999)]
    waiting, absent = map(pickle.dumps, dumps)
    for rank in range(count):
        (folder / f"trace_{rank}").write_bytes(absent if rank == 5 else waiting)
