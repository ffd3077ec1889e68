"""A running rank's stack is taken rarely, and an old one is no evidence."""

import dataclasses
import os

import pytest
from msgspec.structs import replace

from gputop_dist.model.code import Frame
from gputop_dist.model.snapshot import Exit, Group, RankSample
from gputop_dist.model.stacks import Stack, Thread
from gputop_dist.monitor.history import History
from gputop_dist.probes.linux.launchers import claim_of
from gputop_dist.probes.process import Process
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.place import where_line
from gputop_dist.report.spans import as_text
from gputop_dist.sources.local.rank_stacks import RankStacks
from tests.support.programs import parallel_job
from tests.support.simulation import START, Simulation


def test_neither_an_old_stack_nor_the_last_collective_is_cited_for_a_death():
    simulation, history = Simulation(parallel_job("nccl", 3)), History(None)
    for later in (1, 2):
        snapshot = simulation.snapshot(simulation.last_move + later)
    dead = snapshot.ranks[0]
    dead = replace(
        dead, stacks=(replace(dead.stack, taken_at=START),), exit=Exit(snapshot.time, -9)
    )
    view = history.view_of(replace(snapshot, ranks=(dead, *snapshot.ranks[1:])))
    assert view.verdict.sites == ()
    assert "the line at which it ended is unknown" in " ".join(view.explanation.evidence)


def test_a_new_calls_line_is_not_shown_with_the_age_of_an_old_stack_on_that_line():
    snapshot = Simulation(parallel_job("gloo", 2, rounds=60)).snapshot(START + 0.5)
    sample = snapshot.ranks[0]
    site = sample.history[-1].operation.site
    stack = Stack(1, "python", False, START - 20, (Thread("main", 1, True, (site,), 0.0, True),))
    sample = replace(sample, stacks=(stack,))
    view = History(None).view_of(replace(snapshot, ranks=(sample,)))
    assert as_text([where_line(view, sample, 80)]).strip() == f"{site.place} {site.function}"


def test_a_straggler_is_not_placed_by_a_stack_from_its_start_up():
    program = parallel_job("gloo", 3, rounds=60)
    program.steps[1] = [dataclasses.replace(step, seconds=0.1) for step in program.steps[1]]
    simulation, history = Simulation(program), History(None)
    importing = Thread("MainThread", 1, True, (Frame("/src/train.py", 1, "<module>"),), 0.0, True)
    for second in range(1, 12):
        snapshot = simulation.snapshot(START + second)
        stack = Stack(1, "python", False, START - 20 + min(second, 5), (importing,))
        ranks = tuple(replace(sample, stacks=(stack,)) for sample in snapshot.ranks)
        findings = history.view_of(replace(snapshot, ranks=ranks)).assessment.findings
    assert [(f.kind, f.ranks, "seen at" in finding_text(f)) for f in findings] == [
        ("straggler", (1,), False)
    ]


@pytest.mark.parametrize(
    ("is_numbered", "still_for", "at_once"), [(True, 0, False), (True, 5, True), (False, 0, True)]
)
def test_the_first_stack_waits_a_look_unless_it_is_needed(is_numbered, still_for, at_once):
    process = Process.open(os.getpid())
    process.claim = claim_of({"RANK": "0", "WORLD_SIZE": "2"} if is_numbered else {})
    stacks, sample = RankStacks(process), RankSample(0, "", START, still_since=START, dated=True)
    assert [stacks.are_due(sample, START + still_for) for _ in range(2)] == [at_once, True]


def test_workers_are_looked_at_though_blocking_wait_has_retired_nothing():
    simulation = Simulation(parallel_job("nccl", 2, blocking_wait=True))
    now = simulation.last_move + 5
    sample = replace(simulation.snapshot(now).ranks[0], effort=None, workers=2)
    stacks = RankStacks(Process.open(os.getpid()))
    assert stacks.are_due(sample, now)
    assert not sample.history[-1].retired and stacks.wants_workers(sample, now)


def test_the_stack_from_start_up_is_replaced_once_the_job_trains():
    stacks, due = RankStacks(Process.open(os.getpid())), []
    stacks.own.tried_at = START
    for issued in (0, 3, 30, 60):
        group = Group("0", "default_pg", "gloo", 2, (0, 1), issued)
        due.append(stacks.are_due(RankSample(0, "", START, groups=(group,)), START + 1))
    assert due == [False, False, True, False]
