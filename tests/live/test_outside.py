"""Verdicts with no permission to read a job's memory. `make test-yama` runs them under Yama."""

import itertools
import time

import psutil
import pytest

from tests.support.jobs import PYTHON, torchrun
from tests.support.tool import first, first_alarm, gist, once, within
from tests.support.yama import (
    HANG_AFTER,
    alarm_after_training,
    kept_out,
    watching_from_outside,
)

pytestmark = pytest.mark.launchers


def test_a_rank_that_sleeps_elsewhere_is_named_from_outside(work):
    job = work.start(torchrun(2, "outside.py", "gloo", "sleep"))
    work.hear()
    with watching_from_outside(work, job.pid) as reports:
        verdict = (report := alarm_after_training(work, reports))["verdict"]
    assert gist(report) == ("hung", "absent", [1]) and verdict["sites"] == []
    assert "has stood still since" in verdict["summary"]
    assert "The line needs permission" in " ".join(verdict["evidence"])

    # Someone who comes late learns from the sockets when the job stopped.
    came_at = time.time()
    status, late = once("attach", job.pid, "--hang-after=3", variables=kept_out(work.folder))
    assert (status, gist(late)) == (3, ("hung", "absent", [1]))
    assert late["verdict"]["since"] < came_at - HANG_AFTER / 2


def test_a_heartbeat_does_not_pass_for_training_from_outside(work):
    job = work.start(torchrun(2, "outside.py", "gloo", "heartbeat"))
    work.hear()
    with watching_from_outside(work, job.pid) as reports:
        first(reports, lambda report: gist(report)[0] == "healthy")
        work.tell()
        first(reports, lambda report: "stood still" in report["verdict"]["summary"])
        later = list(within(reports, HANG_AFTER))
    assert [gist(report) for report in later] == [("unknown", None, [])] * len(later)
    assert [finding["kind"] for finding in later[-1]["findings"]] == ["no_advance"]


def test_spawned_ranks_are_found_from_outside_and_their_numbers_are_guesses(work):
    job = work.start([PYTHON, "blocked.py", "spawn"])
    work.hear()
    with watching_from_outside(work, job.pid) as reports:
        report = first_alarm(reports)
        job.suspend()  # It would end the other rank at once.
        psutil.Process(report["ranks"][0]["pid"]).kill()
        *_, later = within(itertools.dropwhile(lambda r: gist(r)[0] != "failed", reports), 2)
    assert gist(later) == ("failed", "died", [])
    assert f"stands for process {report['ranks'][0]['pid']}" in later["verdict"]["summary"]
    assert [rank["pid"] for rank in later["ranks"]] == [rank["pid"] for rank in report["ranks"]]
    assert gist(report) == ("hung", "no_progress", [])
    assert report["job"]["launcher"] == "spawn"
    assert [rank["rank_inferred"] for rank in report["ranks"]] == [True, True]
