"""People point gdb and py-spy at a job that they are watching, and these stop its ranks."""

import contextlib
import ctypes
import itertools
import os
import signal
import threading

import pytest

from tests.support.scenarios import for_each_scenario
from tests.support.tool import first, first_alarm, gist, watching

_SEIZE, _INTERRUPT, _DETACH, _ALL_CHILDREN = 0x4206, 0x4207, 17, 0x40000000


@contextlib.contextmanager
def held(pid):
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(_SEIZE, pid, None, None):
        pytest.skip("ptrace is not allowed here")
    ptrace(_INTERRUPT, pid, None, None)
    os.waitpid(pid, _ALL_CHILDREN)
    try:
        yield
    finally:
        ptrace(_DETACH, pid, None, None)


def test_a_rank_that_a_debugger_holds_is_absent(start):
    with watching(start("healthy", 2), hang_after=None) as reports:
        pid = next(reports)["ranks"][1]["pid"]
        with held(pid):
            report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1])
    assert "held by a debugger" in report["verdict"]["summary"]


@for_each_scenario(
    ("scenario", "ranks", "innocent", "wanted"),
    [
        ("chain", 3, 1, ("hung", "absent", [2])),
        ("leave_early", 2, 1, ("hung", "mismatch", [0])),
        ("relay", 3, 1, ("hung", "absent", [0])),
        ("compute", 3, 0, ("waiting", "busy", [1])),
    ],
)
def test_looking_at_a_rank_that_waits_does_not_make_it_guilty(
    start, scenario, ranks, innocent, wanted
):
    with watching(start(scenario, ranks)) as reports:
        report = first(reports, lambda report: gist(report) == wanted)
        with held(report["ranks"][innocent]["pid"]):
            first(reports, lambda report: report["ranks"][innocent]["process_state"] == "traced")
            assert [gist(report) for report in itertools.islice(reports, 5)] == [wanted] * 5


@pytest.mark.parametrize("looked_at", [0, 1])
def test_a_debugger_does_not_hide_what_a_rank_was_stuck_on(work, forker, looked_at):
    pid = work.fork(forker, ["threaded.py", "store_victim", "3"])
    work.hear()
    with watching(pid) as reports:
        report = first_alarm(reports)
        with held(report["ranks"][looked_at]["pid"]):
            first(reports, lambda r: r["ranks"][looked_at]["process_state"] == "traced")
            for later in itertools.islice(reports, 5):
                assert gist(later) == ("hung", "absent", [1])
                assert "waiting for an event" in later["verdict"]["summary"]


def test_a_profiler_that_keeps_pausing_a_rank_is_no_debugger(start):
    done = threading.Event()

    def profile(pid):
        while not done.is_set():
            with held(pid):
                done.wait(0.02)

    with watching(start("handle", 2), hang_after=None) as reports:
        pid = first(reports, lambda report: len(report["ranks"]) == 2)["ranks"][1]["pid"]
        profiler = threading.Thread(target=profile, args=(pid,))
        profiler.start()
        try:
            statuses = {report["verdict"]["status"] for report in itertools.islice(reports, 12)}
        finally:
            done.set()
            profiler.join()
    assert "hung" not in statuses


def test_a_job_that_is_stopped_as_a_whole_singles_out_no_rank(start):
    with watching(start("compute", 3), hang_after=None) as reports:
        for rank in first(reports, lambda report: report["waits"])["ranks"]:
            os.kill(rank["pid"], signal.SIGSTOP)
        report = first(reports, lambda report: report["verdict"]["kind"] == "no_progress")
    assert gist(report) == ("hung", "no_progress", [0, 1, 2])


def test_a_debugger_that_comes_after_the_hang_changes_no_blame(start):
    with watching(start("ring", 3)) as reports:
        report = first_alarm(reports)
        wanted = gist(report)
        with held(report["ranks"][0]["pid"]):
            first(reports, lambda report: report["ranks"][0]["process_state"] == "traced")
            assert [gist(report) for report in itertools.islice(reports, 5)] == [wanted] * 5
