"""NCCL jobs whose memory may not be read. `make test-yama` runs them under Yama."""

import pytest

from tests.support.tool import first, gist, without_alarm
from tests.support.yama import alarm_after_training, watching_from_outside

# Ranks that share a GPU cannot be told apart by its figures.
pytestmark = pytest.mark.stand_ins_only


def test_the_rank_whose_gpu_idles_is_named_from_outside(machine):
    pid = machine.torchrun(2, "outside.py", "nccl", "lock")
    with watching_from_outside(machine.work, pid, machine.monitor_variables) as reports:
        report = alarm_after_training(machine.work, reports)
    assert gist(report) == ("hung", "absent", [1])
    assert "idle GPU" in report["verdict"]["summary"]
    assert [rank["state"] for rank in report["ranks"]] == ["waiting", "stalled"]


def test_a_rank_that_computes_alone_is_no_alarm_from_outside(machine):
    pid = machine.torchrun(2, "outside.py", "nccl", "computes")
    with watching_from_outside(machine.work, pid, machine.monitor_variables) as reports:
        first(reports, lambda report: gist(report)[0] == "healthy")
        machine.work.tell()
        report = first(without_alarm(reports), lambda r: r["findings"] and gist(r)[0] == "waiting")
    assert gist(report) == ("waiting", "busy", [1])
    assert [finding["kind"] for finding in report["findings"]] == ["no_advance"]
