"""The seeded property test: no innocent rank is ever named, and no healthy job alarms."""

import os
import random

import pytest
from msgspec.structs import replace

from gputop_dist.monitor.history import History
from tests.support.programs import inject, parallel_job
from tests.support.recordings import record, replayed, spend_the_allowance
from tests.support.simulation import START, Simulation

SEEDS = int(os.environ.get("GPUTOP_DIST_TEST_SEEDS", "30"))
FAULTS = ("lock", "stopped", "device", "transport", "skip", "extra", "shape", "swap", "leave")
SMALL = [(2, 1, 1), (3, 1, 1), (8, 1, 1), (1, 2, 1), (2, 2, 1), (1, 1, 3), (2, 2, 2), (3, 4, 2)]
LARGE = [(16, 4, 2), (16, 8, 4)]
BLOCKING_WAIT = ("nccl", {"blocking_wait": True})
NO_RECORDER = [("nccl", {"recorder": False}), ("nccl2", {"recorder": False})]
UNMARKED_SYNC = ("nccl", {"unmarked_sync": True})
UNTRACKED_BATCHES = ("nccl2", {"batched": True, "batches_retire_at_once": True})
MODES = [
    ("gloo", {}),
    ("gloo", {"recorder": False}),
    ("nccl", {}),
    ("nccl", {"batched": True}),
    ("nccl", {"ddp": True}),
    ("nccl2", {}),
    ("nccl2", {"batched": True}),
    ("nccl2", {"blocking_wait": True}),
    *(BLOCKING_WAIT, *NO_RECORDER, UNMARKED_SYNC, UNTRACKED_BATCHES),
]
ROUNDS = 8


def generate(rng, fault, shapes, modes):
    while True:
        backend, mode = rng.choice(modes)
        program = parallel_job(backend, *rng.choice(shapes), rounds=ROUNDS, **mode)
        rank = rng.choice(list(program.steps))
        a_round = len(program.steps[rank]) // ROUNDS
        at = 4 * a_round + rng.randrange(a_round)
        if fault is None or inject(program, fault, rank, at):
            return Simulation(program, rng.random())


def looks(simulation, rng, earliest=0.1):
    """From a random moment in the run, at uneven intervals, until every threshold has passed."""
    end = simulation.last_move
    time = rng.uniform(START + earliest, min(end, START + 2) + 1)
    while time < end + 70:
        yield simulation.snapshot(time)
        quiet = START + 6 < time < end - 1 or time > end + 4
        time += rng.uniform(4, 9) if quiet else rng.uniform(0.2, 1.2)


def verdicts(simulation, rng):
    return (view.verdict for view in map(History(None).view_of, looks(simulation, rng)))


def check_blame(simulation, found):
    guilty = simulation.program.guilty
    for verdict in found:
        named = set(verdict.ranks)
        # Where no odd one can be told, a cycle is named whole.
        whole_cycle = named == {rank for side in verdict.sides for rank in side.ranks}
        is_cycle = verdict.kind in ("cycle", "stalled") and whole_cycle
        assert named <= guilty or is_cycle, verdict


def runs(fault, modes):
    for seed in range(SEEDS):
        rng = random.Random(f"{fault} {seed}")
        simulation = generate(rng, fault, LARGE if seed % 30 == 29 else SMALL, modes)
        yield simulation, list(verdicts(simulation, rng))


@pytest.mark.parametrize("fault", ["device", "skip", "extra", "shape", "swap", "leave"])
def test_no_innocent_rank_is_named(fault):
    """The test of stalls asks the same of the other faults."""
    for simulation, found in runs(fault, MODES):
        check_blame(simulation, found)


@pytest.mark.parametrize(
    ("fault", "modes"), [(None, MODES), ("busy", MODES), ("busy", [UNTRACKED_BATCHES])]
)
def test_no_healthy_job_alarms(fault, modes):
    for simulation, found in runs(fault, modes):
        alarms = [v for v in found if v.status in ("hung", "failed") or v.kind == "stalled"]
        assert not alarms, alarms
        check_blame(simulation, found)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "busy", *FAULTS])
def test_a_thinned_recording_replays_to_the_same_verdicts(tmp_path, monkeypatch, fault):
    def told(view):
        # Under blocking wait no entry retires, so none marks how far the GPU has come.
        is_lost = simulation.program.blocking_wait and view.verdict.status == "healthy"
        calls = () if is_lost else (status.call for status in view.assessment.statuses.values())
        return view.verdict.identity, [c and (c.group, c.seq, c.op, c.pending) for c in calls]

    spend_the_allowance(monkeypatch)
    thinned = 0
    for seed in range(SEEDS // 6):
        rng, path = random.Random(f"thinned {fault} {seed}"), tmp_path / str(seed)
        simulation = generate(rng, fault, SMALL, MODES)
        moving = [simulation.snapshot(START + 0.1 * look) for look in range(1, 9)]
        live, again = record(path, [*moving, *looks(simulation, rng, 0.9)]), replayed(path)
        assert list(map(told, again)) == list(map(told, live)), seed
        thinned += sum(view.snapshot.is_thinned for view in again)
    assert thinned


def as_the_job_resumes(modes):
    """The look that falls just after the busy rank's call, before any rank has finished it."""
    for seed in range(100):
        rng = random.Random(f"resumes {seed}")
        simulation = generate(rng, "busy", SMALL, modes)
        (rank,) = simulation.program.guilty
        back = next(time for time in simulation.timeline.created[rank] if time > START + 60)
        history = History(None)
        for time in (*(back - early for early in (75, 74, 40, 2, 1)), back + rng.uniform(0, 0.1)):
            verdict = history.view_of(simulation.snapshot(time)).verdict
        yield simulation, verdict


@pytest.mark.parametrize("backend_and_mode", MODES, ids=str)
def test_several_faults_and_unreadable_ranks_never_read_as_healthy(backend_and_mode):
    backend, mode = backend_and_mode
    for seed in range(SEEDS // 3):
        rng = random.Random(f"several {backend_and_mode} {seed}")
        program = parallel_job(backend, *rng.choice(SMALL), rounds=ROUNDS, **mode)
        ranks = list(program.steps)
        for fault in (*rng.choices(FAULTS, k=rng.randrange(4)), "lock"):
            rank = rng.choice(ranks)
            middle = len(program.steps[rank]) // 2
            inject(program, fault, rank, rng.randrange(middle, middle + max(1, middle // 4)))
        unreadable = rng.sample(ranks, rng.randrange(len(ranks)))
        history = History(None)
        for snapshot in looks(Simulation(program, rng.random()), rng):
            samples = tuple(
                replace(s, sight="none", stacks=()) if s.rank in unreadable else s
                for s in snapshot.ranks
            )
            verdict = history.view_of(replace(snapshot, ranks=samples)).verdict
        assert verdict.status in ("hung", "waiting", "unknown"), (seed, verdict)


@pytest.mark.slow
def test_a_late_arrival_is_no_stuck_network_and_names_only_the_late_rank():
    for simulation, verdict in as_the_job_resumes(MODES):
        assert verdict.status != "hung" and verdict.kind != "stalled", verdict
        check_blame(simulation, [verdict])


@pytest.mark.parametrize(
    ("fault", "kind", "modes"),
    [
        ("lock", "absent", MODES),
        ("stopped", "absent", MODES),
        ("transport", "transport", MODES),
        ("lock", "absent", [BLOCKING_WAIT]),
        ("transport", "transport", NO_RECORDER),
    ],
)
def test_every_stall_is_found_and_no_innocent_rank_is_named(fault, kind, modes):
    for simulation, found in runs(fault, modes):
        check_blame(simulation, found)
        assert found[-1].identity == ("hung", kind, tuple(simulation.program.guilty)), found[-1]


@pytest.mark.parametrize("fault", ["skip", "extra", "shape", "leave"])
def test_a_diverging_rank_of_a_data_parallel_job_is_always_named(fault):
    for seed in range(SEEDS):
        rng = random.Random(f"named {fault} {seed}")
        simulation = generate(rng, fault, SMALL[:3], [("gloo", {}), ("nccl", {}), ("nccl2", {})])
        first = next(v for v in verdicts(simulation, rng) if v.status == "hung")
        assert (first.kind, set(first.ranks)) == ("mismatch", simulation.program.guilty), first
