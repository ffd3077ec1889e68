"""The seeded property test: no innocent rank is ever named, and no healthy job alarms."""

import os
import random

import pytest

from gputop_dist.monitor.history import History
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation

SEEDS = int(os.environ.get("GPUTOP_DIST_TEST_SEEDS", "30"))
FAULTS = ("lock", "stopped", "device", "transport", "skip", "extra", "shape", "swap", "leave")
SMALL = [(2, 1, 1), (3, 1, 1), (8, 1, 1), (1, 2, 1), (2, 2, 1), (1, 1, 3), (2, 2, 2), (3, 4, 2)]
LARGE = [(16, 4, 2), (16, 8, 4)]
MODES = [
    ("gloo", {}),
    ("gloo", {"recorder": False}),
    ("nccl", {}),
    ("nccl", {"batched": True}),
    ("nccl", {"blocking_wait": True}),
    ("nccl", {"recorder": False}),
    ("nccl2", {}),
]
ROUNDS = 8


def generate(rng, fault, shapes=SMALL, modes=MODES):
    while True:
        backend, mode = rng.choice(modes)
        program = parallel_job(backend, *rng.choice(shapes), rounds=ROUNDS, **mode)
        rank = rng.choice(list(program.steps))
        a_round = len(program.steps[rank]) // ROUNDS
        at = 4 * a_round + rng.randrange(a_round)
        if fault is None or inject(program, fault, rank, at):
            return Simulation(program, rng.random())


def verdicts(simulation, rng):
    """From a random moment in the run, at uneven intervals, until every threshold has passed."""
    history, end = History(None), simulation.last_move
    time = rng.uniform(START + 0.1, min(end, START + 2) + 1)
    while time < end + 70:
        yield history.view_of(simulation.snapshot(time)).verdict
        quiet = START + 6 < time < end - 1 or time > end + 4
        time += rng.uniform(4, 9) if quiet else rng.uniform(0.2, 1.2)


def check_blame(simulation, found):
    guilty = simulation.program.guilty
    for verdict in found:
        named = set(verdict.ranks)
        # Where no odd one can be told, a cycle is named whole.
        whole_cycle = named == {rank for side in verdict.sides for rank in side.ranks}
        is_cycle = verdict.kind in ("cycle", "stalled") and whole_cycle
        assert named <= guilty or is_cycle, verdict


@pytest.mark.parametrize("fault", FAULTS)
def test_no_innocent_rank_is_named(fault):
    for seed in range(SEEDS):
        rng = random.Random(f"{fault} {seed}")
        simulation = generate(rng, fault, LARGE if seed % 30 == 29 else SMALL)
        check_blame(simulation, verdicts(simulation, rng))


@pytest.mark.parametrize("fault", [None, "busy"])
def test_no_healthy_job_alarms(fault):
    for seed in range(SEEDS):
        rng = random.Random(f"{fault} {seed}")
        simulation = generate(rng, fault, LARGE if seed % 30 == 29 else SMALL)
        found = list(verdicts(simulation, rng))
        assert not [v for v in found if v.status in ("hung", "failed") or v.kind == "stalled"]
        check_blame(simulation, found)


@pytest.mark.parametrize(
    ("fault", "kind"), [("lock", "absent"), ("stopped", "absent"), ("transport", "transport")]
)
def test_every_stall_is_found(fault, kind):
    with_ring = [mode for mode in MODES if mode != ("nccl", {"recorder": False})]
    for seed in range(SEEDS):
        rng = random.Random(f"found {fault} {seed}")
        simulation = generate(rng, fault, modes=with_ring)
        *_, last = verdicts(simulation, rng)
        assert (last.status, last.kind) == ("hung", kind), last
        assert set(last.ranks) == simulation.program.guilty


@pytest.mark.parametrize("fault", ["skip", "extra", "shape", "leave"])
def test_a_diverging_rank_of_a_data_parallel_job_is_always_named(fault):
    for seed in range(SEEDS):
        rng = random.Random(f"named {fault} {seed}")
        simulation = generate(rng, fault, SMALL[:3], [("gloo", {}), ("nccl", {}), ("nccl2", {})])
        first = next(v for v in verdicts(simulation, rng) if v.status == "hung")
        assert (first.kind, set(first.ranks)) == ("mismatch", simulation.program.guilty), first
