"""torch's allocator as the monitor shows it. `test_recorder.py` checks its layout."""

import json

import pytest

from tests.support.jobs import marked_line
from tests.support.reading import stats_as_read
from tests.support.tool import cited, first, first_alarm, gist, once

SCRIPT = "nccl_faults.py"
FIELDS = "allocated_bytes", "reserved_bytes", "peak_allocated_bytes", "allocation_retries", "ooms"


@pytest.mark.parametrize("is_expandable", [False, True], ids=["plain", "expandable_segments"])
def test_the_report_has_torchs_own_figures_with_nvml_or_without(machine, is_expandable):
    # torch reads this as it is imported, so the job cannot be a fork.
    setting = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{is_expandable}"}
    pid = machine.torchrun(2, SCRIPT, "ahead", variables=setting)
    stats = json.loads((machine.work.folder / "stats.json").read_text())
    assert set(stats["expandable"]) == {is_expandable}
    wanted = stats_as_read(stats)
    for variables in (machine.monitor_variables, {}):
        _, report = once("attach", pid, "--hang-after=1", variables=variables)
        (gpu,) = report["ranks"][0]["gpus"]
        assert (gpu["index"], [gpu[field] for field in FIELDS]) == (0, wanted)
        (finding,) = (f for f in report["findings"] if f["kind"] == "gpu_memory")
        assert finding["ranks"] == [0] and "retry an allocation once" in finding["summary"]


def test_another_allocator_gives_null_and_the_reason(machine):
    variables = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    pid = machine.torchrun(1, SCRIPT, "only_open", variables=variables)
    with machine.watching(pid) as reports:
        report = first(reports, lambda report: report["ranks"][0]["gpus"])
    assert [report["ranks"][0]["gpus"][0][field] for field in FIELDS] == [None] * 5
    (gap,) = report["unavailable"]
    assert gap["source"] == "allocator" and "cudaMallocAsync" in gap["reason"]


def test_tensors_that_pile_up_are_a_warning(machine):
    with machine.watching(machine.fork(SCRIPT, "leak", 2)) as reports:
        (finding,) = first(reports, lambda report: report["findings"])["findings"]
    assert (finding["kind"], finding["ranks"]) == ("gpu_memory", [1])
    assert "rank 1's tensors" in finding["summary"]


def test_an_oom_that_was_caught_shows_who_diverged(machine):
    with machine.watching(machine.fork(SCRIPT, "caught_oom", 2), hang_after=None) as reports:
        first(reports, lambda r: [gpu["ooms"] for gpu in r["ranks"][1]["gpus"]] == [0])
        machine.work.tell()
        report = first_alarm(reports)
    assert gist(report) == ("hung", "mismatch", [1])
    assert cited(report)[0] == marked_line(SCRIPT, "caught_oom")
    assert "Rank 1 has run out of GPU memory (OOM) once" in " ".join(report["verdict"]["evidence"])
