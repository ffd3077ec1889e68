"""The pace that a real job has written down, against which reports are held."""

import pytest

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
