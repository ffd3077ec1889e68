"""What `--once` says of a rank that has only just been stopped."""

import pytest
from msgspec.structs import replace

from gputop_dist.monitor.history import History
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation


def stopped_job(backend):
    program = parallel_job(backend, 3)
    assert inject(program, "stopped", 1, 13)
    return Simulation(program)


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize(
    ("hang_after", "expected"),
    [(None, ("hung", "absent")), (0.5, ("hung", "absent")), (600, ("waiting", "stalled"))],
)
def test_a_stopped_rank_is_named_however_soon_we_come(backend, hang_after, expected):
    for late in (*(hundredths / 100 for hundredths in range(6, 120, 2)), 3.0):
        simulation, history = stopped_job(backend), History(hang_after)
        times = (simulation.last_move + late + 0.4 * look for look in range(10))
        views = (history.view_of(simulation.snapshot(time)) for time in times)
        answer = next(view for view in views if view.assessment.settled)
        assert answer.verdict.identity == (*expected, (1,)), late


def test_holds_that_keep_passing_as_under_strace_do_not_keep_the_answer_back():
    simulation, history = Simulation(parallel_job("gloo", 3)), History(None)

    def look(time):
        snapshot = simulation.snapshot(time)
        traced = tuple(replace(sample, process_state="traced") for sample in snapshot.ranks)
        return history.view_of(replace(snapshot, ranks=traced))

    views = [look(START + 0.2 + 0.4 * number) for number in range(8)]
    assert {view.verdict.status for view in views} == {"healthy"}
    assert [view.assessment.settled for view in views] == [False] * 7 + [True]
