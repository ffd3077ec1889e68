"""Runs one program both for real and on the simulator, and gives what a monitor reads of each."""

import contextlib
import dataclasses
import json

from msgspec.structs import replace

from gputop_dist.monitor.live import Monitor
from gputop_dist.probes.gpu.nvml import Nvml
from gputop_dist.probes.process import Processes
from gputop_dist.sources.local.discovery import find_job
from gputop_dist.sources.local.job import LocalJob
from tests.support.environments import torch_release
from tests.support.jobs import PYTHON
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation

# The job's shape (data, tensor, pipeline), and the fault of rank 1 with the index of its call.
PROGRAMS = {
    "absent": ((2, 1, 1), "lock", 6),
    "extra_barrier": ((2, 1, 1), "extra", 6),
    "sub_group": ((1, 2, 1), "lock", 13),
    "pipeline": ((1, 1, 3), "lock", 14),
}
# Longer than nccl2's watchdog takes to retire what has finished.
_STILL_SECONDS = 2.5


def program_named(name, backend, **modes):
    shape, fault, at = PROGRAMS[name]
    modes["batches_retire_at_once"] = torch_release(PYTHON) < (2, 16)
    program = parallel_job(backend, *shape, rounds=4, **modes)
    assert inject(program, fault, 1, at)
    return program


def write_program(work, program):
    """Returns the variables that its job needs."""
    (work.folder / "program.json").write_text(json.dumps(dataclasses.asdict(program), default=list))
    variables = {"TORCH_NCCL_BLOCKING_WAIT": str(int(program.blocking_wait))}
    return variables | {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000" if program.recorder else "0"}


def simulated(program):
    simulation = Simulation(program)
    *_, snapshot = (simulation.snapshot(simulation.last_move + later) for later in (3, 4, 5))
    return _compared(snapshot)


def real(pid, ranks):
    processes = Processes()
    with contextlib.closing(LocalJob(processes, find_job(processes, pid), Nvml(1.0))) as source:
        for view in Monitor(source, 0.3, None).views():
            samples = view.snapshot.ranks
            if len(samples) == ranks and all(map(_has_come_to_rest, samples)):
                return _compared(view.snapshot)
    raise AssertionError("the job has ended")


def _has_come_to_rest(sample):
    stack = sample.stack
    is_known = stack and stack.main.confirmed and stack.taken_at > sample.still_since
    has_called = any(group.issued for group in sample.groups)
    return is_known and has_called and sample.seen_at - sample.still_since > _STILL_SECONDS


def _compared(snapshot):
    lines = []
    for sample in snapshot.ranks:
        main, rank = sample.main_thread, f"rank {sample.rank} ({sample.sight})"
        call = main.call and replace(main.call, peer=main.call.peer or 0)
        # One look may find a thread that polls between two sleeps, but that takes little CPU.
        spins = not main.kernel_wait and sample.effort.cpu > sample.effort.seconds / 10
        lines.append(f"{rank} {'spins' if spins else 'sleeps'} in {call}")
        for group in sample.groups:
            oldest = group.oldest and replace(group.oldest, order=0)
            lines.append(f"{rank} {replace(group, timeout=None, oldest=oldest)}")
        for entry in sample.history:
            call = entry.operation
            lines.append(
                f"{rank} {call.backend}:{call.op} in {call.group} with {call.peer} "
                f"#{entry.seq}/{entry.p2p_seq} {call.tensors} retired={entry.retired} "
                f"end_is_dated={entry.completed is not None}"
            )
    return lines
