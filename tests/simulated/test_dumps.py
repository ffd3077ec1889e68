"""`replay` on PyTorch's own dumps: real ones of gloo, and generated ones of NCCL."""

import json
import os
import pickle
import random

import pytest

from gputop_dist.errors import UserError
from gputop_dist.monitor.replay import Still
from gputop_dist.sources.dumps.snapshot import read_dumps
from tests.support.damage import damaged
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation
from tests.support.tool import gist, once, refusal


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
    program = parallel_job("nccl", 2, 2, 2)
    for fault, rank in faults:
        assert inject(program, fault, rank, 4 * len(program.steps[rank]) // 12 + 1)
    simulation = Simulation(program)
    for sample in simulation.snapshot(simulation.last_move + 600).ranks:
        (folder / f"trace_{sample.rank}").write_bytes(encode(dump_of(sample, only_unfinished)))


@pytest.mark.parametrize("only_unfinished", [False, True])
@pytest.mark.parametrize("encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()])
@pytest.mark.parametrize(("fault", "kind"), [("lock", "absent"), ("device", "device")])
def test_every_guilty_rank_is_found(tmp_path, fault, kind, encode, only_unfinished):
    write_dumps(tmp_path, [(fault, 4), (fault, 7)], encode, only_unfinished)
    assert Still(*read_dumps([tmp_path])).view.verdict.identity == ("hung", kind, (4, 7))


def test_a_missing_file_is_evidence(tmp_path):
    write_dumps(tmp_path, [("lock", 5)])
    (tmp_path / "trace_5").unlink()
    status, report = once("replay", *tmp_path.iterdir())
    assert (status, gist(report), report["job"]["unseen_ranks"]) == (
        3,
        ("hung", "absent", [5]),
        [5],
    )


def test_one_file_of_many_blames_nobody(tmp_path):
    write_dumps(tmp_path, [("lock", 5)])
    status, report = once("replay", tmp_path / "trace_0")
    assert (status, gist(report)) == (5, ("unknown", None, []))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_never_runs_code(tmp_path):
    (tmp_path / "trace_0").write_bytes(pickle.dumps(Payload(str(tmp_path / "ran"))))
    assert "trace_0 is damaged or not a flight recorder dump" in refusal("replay", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content", [b"", b"hello", b'{"version": 1}', pickle.dumps([1]), b"\x80\x02Nr\xff\xff\xff\x7f."]
)
def test_a_foreign_file_is_named(tmp_path, content):
    write_dumps(tmp_path, [])
    (tmp_path / "trace_3").write_bytes(content)
    assert f"{tmp_path}/trace_3" in refusal("replay", tmp_path)


def test_random_damage_gives_a_verdict_or_a_refusal(tmp_path):
    write_dumps(tmp_path, [("lock", 5)], only_unfinished=True)
    whole, rng, refused = (tmp_path / "trace_4").read_bytes(), random.Random(1), 0
    for _ in range(300):
        (tmp_path / "trace_4").write_bytes(damaged(whole, rng))
        try:
            Still(*read_dumps([tmp_path]))
        except UserError as error:
            refused += "trace_4" in error.problem
    assert 100 < refused < 300
