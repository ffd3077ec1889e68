"""The pace that a real job has written down, against which reports are held."""

import re

import pytest

from tests.support.jobs import marked_line
from tests.support.tool import first


def assert_true_rate(reports, work, basis):
    """Over the same steps as the report's, so that the machine's speed plays no part."""
    began = first(reports, lambda r: r["job"]["step_basis"] == basis)["time"]
    report = first(reports, lambda r: r["job"]["step_basis"] == basis and r["time"] > began + 1)
    times = [float(line) for line in (work.folder / "step_times").read_text().split()]
    recent = [time for time in times if began - 3 < time <= report["time"]]
    true_rate = (len(recent) - 1) / (recent[-1] - recent[0])
    assert report["job"]["steps_per_second"] == pytest.approx(true_rate, rel=0.3)
    return report


def with_shares(reports, samples=100):
    def is_sampled(rank):
        return rank["time_shares"] and rank["profile"]["samples"] >= samples

    return first(reports, lambda report: report["ranks"] and all(map(is_sampled, report["ranks"])))


def findings_of(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def assert_told_of_slowing_loader(reports, work):
    began = with_shares(reports)["time"]
    first(reports, lambda report: report["time"] > began + 7)
    work.tell()
    for report in reports:
        found = findings_of(report)
        assert found.keys() <= {"slowdown", "input_bound"}
        if len(found) == 2 and "busy" in found["input_bound"]["summary"]:
            break
    assert [finding["ranks"] for finding in found.values()] == [[0, 1]] * 2
    assert "loading data" in found["slowdown"]["summary"]
    told, line = found["input_bound"]["summary"], marked_line("paces.py", "load")
    assert "2 workers" in told and f"in load (paces.py:{line}). Workers mostly sleep" in told


def assert_told_of_communication(reports):
    counted = (report for report in reports if report["job"]["step_basis"] == "optimizer")
    report = first(counted, lambda report: "communication_bound" in findings_of(report))
    told = findings_of(report)["communication_bound"]["summary"]
    assert float(re.search(r"([\d.]+) MiB a step", told)[1]) == pytest.approx(64, rel=0.2)
    return told
