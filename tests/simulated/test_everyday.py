"""What people watch all day: the time left, the phase, the bars and the plots."""

import re

import pytest

from gputop_dist.cli.printers import Changes, FirstAnswer
from gputop_dist.monitor.history import History
from gputop_dist.report.banner import heading_line
from gputop_dist.report.first_frame import first_frame
from gputop_dist.report.shares import FILLS
from gputop_dist.report.spans import as_text, to_ascii
from gputop_dist.report.verdict import change_lines
from tests.simulated.test_metrics import series_of
from tests.support import paces
from tests.support.screens import drive, slow_views, views, with_gpus

MEMORY = {"memory_used": 141 << 30, "memory_limit": 512 << 30}


def heading(view):
    return as_text([heading_line(view, 80, None, "")])


def test_the_time_left_is_in_a_narrow_header_the_metrics_and_the_stream():
    taken, lines = paces.views(lambda *_: paces.usual(), 70, **MEMORY), []
    assert re.match(
        r"train.py  2 ranks  step 70\d/5000  7m0\ds left  10.\d steps/s  loss", heading(taken[-1])
    )
    assert series_of(taken[-1])[("remaining_seconds",)] == pytest.approx(428, rel=0.03)
    stream = Changes(lambda _, new: lines.extend(as_text(new).splitlines()))
    for view in taken:
        stream.observe(view)
    told = [line for line in lines if "PROGRESS" in line]
    assert len(told) == 2 and all(re.search(r"step \d+/5000, \dm\d\ds left", own) for own in told)


@pytest.mark.parametrize(("step_seconds", "has_it"), [(0.1, True), (5.0, False)])
def test_a_single_report_waits_for_the_time_left_only_briefly(step_seconds, has_it):
    answer, taken = FirstAnswer(), paces.views(lambda *_: [(paces.FORWARD, step_seconds)], 30)
    waited = next(at for at, view in enumerate(taken) if answer.observe(view) or answer.is_done)
    assert waited < 10 and ("left" in heading(answer.latest)) == has_it


def test_an_evaluation_is_named_and_never_passes_for_a_slow_step():
    evaluation = paces.spot("evaluate", paces.MODULE)
    taken = paces.views(lambda _, step, __: paces.usual((evaluation, 11.0 * (step == 100))), 40)
    assert all("evaluating" in heading(view) and "/s" not in heading(view) for view in taken[14:20])
    rates = [view.assessment.rate.per_second for view in taken if view.assessment.rate]
    assert min(rates) > 8 and "steps/s" in heading(taken[-1])


def test_the_verdicts_so_far_have_each_warning_once():
    text = as_text(change_lines(slow_views()[-1], 200))
    assert len(re.findall(r"WARNING \(straggler\)  Rank 2 keeps arriving last", text)) == 1


def test_each_part_has_a_fill_of_its_own_in_ascii_too():
    assert len({to_ascii(fill) for fill, _ in FILLS.values()} - {" ", "?"}) == len(FILLS)


@pytest.mark.parametrize("size", [(80, 24), pytest.param((160, 45), marks=pytest.mark.slow)])
def test_a_healthy_jobs_first_tab_has_plots_and_its_table_a_legend_and_both_lines(size):
    async def script(screen):
        return screen.text

    taken = map(
        with_gpus,
        paces.snapshots(lambda *_: [(paces.FORWARD, 0.1), (paces.DATA, 0.02)], 20, ranks=8),
    )
    text = drive(list(map(History(None).view_of, taken))[-1], size, script)
    assert all(label in text for label in ("Loss", "Step time", "GPU utilization", "GPU memory"))
    assert re.search(
        r"^  7 +running.* ░+█+.* modeling_llama.py:17.* train.py:15", text, re.MULTILINE
    )
    assert "░ data  █ forward" in text


def test_the_first_frame_is_what_the_screen_then_shows():
    async def script(screen):
        return screen.text.splitlines()

    view = views(None, (8, 1, 1))[-1]
    frame = as_text(first_frame(view, 80, 24)).splitlines()
    assert len(frame) > 12 and drive(view, (80, 24), script)[: len(frame)] == frame
