"""GPUs as NVML shows them, beside real jobs on the CPU that look as if they had opened one."""

import shutil

import psutil
import pytest

from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.torch.image import read_image
from tests.stand_ins.build import nvml_library
from tests.support.gpus import BLOCKS, GIB, LOST, NOT_SUPPORTED
from tests.support.jobs import PYTHON, assert_all_end
from tests.support.tool import first, first_alarm, gist, once, watching

HANG = ("hung", "absent", [1])
SOON = "--hang-after=1"
NO_PERMISSION, NO_FUNCTION = -4, -13
ACTIVITY = "sm_activity_percent", "tensor_activity_percent", "memory_bandwidth_percent"
RATES = [
    f"{link}_{way}_bytes_per_second" for link in ("pcie", "nvlink") for way in ("sent", "received")
]
POWER_CAP, POWER_BRAKE = 0x4, 0x80


def hung_job(work, forker, node, **variables):
    pid = work.fork(forker, ["faults.py", "as_if_on_a_gpu", "2"], {"DEVICE_NODE": node} | variables)
    work.hear()
    with watching(pid) as reports:
        return {"launcher": pid, "ranks": [rank["pid"] for rank in first_alarm(reports)["ranks"]]}


@pytest.fixture(scope="module")
def job(shared_work, forker):
    return hung_job(shared_work, forker, "/dev/nvidia0")


def gpu_rows(job, gpus):
    _, report = once("attach", job["launcher"], SOON, variables=gpus.variables)
    assert gist(report) == HANG
    return [rank["gpus"] for rank in report["ranks"]], report


def test_gpus_are_matched_by_pid(job, gpus):
    first_rank, second = job["ranks"]
    gpus.set({"pids": {second: 17 * GIB, 1: GIB}, "reasons": 0x20}, {"pids": {first_rank: None}})
    ((zero,), (one,)), report = gpu_rows(job, gpus)
    figures = {"index": 0, "uuid": "GPU-00000000-test", "process_memory_bytes": 17 * GIB}
    figures |= {"memory_total_bytes": 24 * GIB, "utilization_percent": 97, "power_watts": 281.0}
    assert one.items() >= (figures | {"temperature_celsius": 64, "inferred": False}).items()
    assert (zero["index"], zero["process_memory_bytes"], one["throttling"]) == (
        1,
        None,
        ["thermal"],
    )
    assert [(f["kind"], f["ranks"]) for f in report["findings"]] == [("gpu_throttling", [1])]


def test_with_foreign_pids_the_match_is_marked_as_inferred(job, gpus):
    gpus.set({"pids": {4_000_000: GIB}}, {}, power=NOT_SUPPORTED, total=NOT_SUPPORTED)
    rows, _ = gpu_rows(job, gpus)
    assert [(gpu["index"], gpu["inferred"]) for (gpu,) in rows] == [(0, True), (1, True)]
    unknown = ("process_memory_bytes", "memory_total_bytes", "power_watts")
    assert [rows[0][0][field] for field in unknown] == [None] * 3


def test_what_a_gpu_really_does_is_given_where_it_can_be_sampled(job, gpus):
    def figures(report, rank):
        return [gpu[name] for gpu in report["ranks"][rank]["gpus"] for name in (*ACTIVITY, *RATES)]

    whole = [80, 40, 20, 839e6, 839e7, 168e9, 839e8]
    gpus.set({"sm": 80}, {"gpm": 0, "sm": 80})
    with watching(job["launcher"], variables=gpus.variables) as reports:
        report = first(reports, lambda report: any(figures(report, 0)))
        assert (figures(report, 0), figures(report, 1)) == (whole, [None] * 7)
        gpus.set({"sm": 80, "bad_metric": 20}, {})
        first(reports, lambda report: figures(report, 0) == [*whole[:3], None, None, *whole[5:]])
        gpus.set({"sm": NO_PERMISSION}, {})
        report = first(reports, lambda report: not any(figures(report, 0)))
        assert (gist(report), report["ranks"][0]["gpus"][0]["utilization_percent"]) == (HANG, 97)
        gpus.set({"sm": 80}, {})
        first(reports, lambda report: figures(report, 0) == whole)


def divided_card(**instances):
    """Only root may ask such a card for its memory, and it gives nobody its utilization."""
    parts = {int(name[1:]): {"total": 10 * GIB} | own for name, own in instances.items()}
    return {"mig": parts, "total": NO_PERMISSION, "utilization": NOT_SUPPORTED}


def test_ranks_on_mig_instances_of_one_card_each_have_a_gpu_of_their_own(job, gpus):
    zero, one = ({"pids": {pid: 3 * GIB}} for pid in job["ranks"])
    card = divided_card(n0={}, n2=one | {"used": 4 * GIB, "sm": 8}, n5=zero | {"used": 5 * GIB})
    gpus.set({}, card | {"pids": zero["pids"] | one["pids"]})
    with watching(job["launcher"], variables=gpus.variables) as reports:
        report = first(reports, lambda r: any(g[ACTIVITY[0]] for g in r["ranks"][1]["gpus"]))
        gpus.set({}, card | {"xid": 79})
        (finding, _) = first(reports, lambda report: report["findings"])["findings"]
    names = "index", "mig_instance", "memory_used_bytes", "memory_total_bytes", "power_watts"
    assert [[gpu[name] for name in names] for rank in report["ranks"] for gpu in rank["gpus"]] == [
        [1, 5, 5 * GIB, 10 * GIB, 281],
        [1, 2, 4 * GIB, 10 * GIB, 281],
    ]
    (gpu,) = report["ranks"][1]["gpus"]
    assert [gpu[name] for name in (*ACTIVITY, *RATES)] == [8, 4, 2, *[None] * 4]
    assert (gpu["uuid"][:4], gpu["utilization_percent"], report["findings"]) == ("MIG-", None, [])
    assert finding["summary"].startswith("GPU 1:2 has reported Xid 79")


def test_in_a_container_a_mig_instance_is_matched_by_its_uuid(work, forker, gpus):
    visible = "MIG-00000300-test,MIG-00000100-test"
    job = hung_job(work, forker, "/dev/nvidia0", CUDA_VISIBLE_DEVICES=visible)
    gpus.set(divided_card(n0={}, n1={}, n2={}))
    rows, _ = gpu_rows(job, gpus)
    assert [(gpu["mig_instance"], gpu["inferred"]) for (gpu,) in rows] == [(2, True), (0, True)]


def test_gpu_findings(job, gpus):
    first_rank, second = job["ranks"]
    gpus.set({"pids": {first_rank: 9 * GIB, second: 9 * GIB}})
    (finding,) = gpu_rows(job, gpus)[1]["findings"]
    assert (finding["kind"], finding["ranks"]) == ("gpu_shared", [0, 1])
    gpus.set({"pids": {first_rank: 9 * GIB, second: GIB // 2}}, {"pids": {second: 9 * GIB}})
    (finding,) = gpu_rows(job, gpus)[1]["findings"]
    assert (finding["kind"], finding["ranks"]) == ("gpu_stray_context", [1])


def test_a_lost_gpu_is_an_error_and_has_no_figures(job, gpus):
    gpus.set({}, dict.fromkeys(("power", "utilization", "total", "temperature"), LOST))
    (_, (lost,)), report = gpu_rows(job, gpus)
    assert (lost["lost"], lost["utilization_percent"], lost["power_watts"]) == (True, None, None)
    assert [(f["kind"], f["ranks"]) for f in report["findings"]] == [("gpu_error", [1])]


def test_an_nvml_call_that_never_returns_costs_only_that_gpu_and_only_for_a_while(job, gpus):
    gpus.set({"power": BLOCKS}, {})
    with watching(job["launcher"], variables=gpus.variables) as reports:
        assert gist(next(reports)) == HANG
        report = first(reports, lambda r: any(g["power_watts"] for g in r["ranks"][1]["gpus"]))
        (monitor,) = [p for p in psutil.Process().children() if "attach" in p.cmdline()]
        gpus.set({}, {})
        later = first(reports, lambda r: r["ranks"][0]["gpus"][0]["power_watts"])
        children = [child.pid for child in monitor.children()]
    assert (later["ranks"][0]["gpus"][0]["lost"], later["unavailable"]) == (False, [])
    assert report["ranks"][0]["gpus"][0]["lost"]
    assert "GPU 0 do not return" in report["unavailable"][0]["reason"]
    assert_all_end(children)


def test_memory_in_use_leaves_out_the_drivers_reserve_where_nvml_can(job, gpus):
    gpus.set({}, {"memory_v2": NO_FUNCTION})
    rows, _ = gpu_rows(job, gpus)
    assert [gpu["memory_used_bytes"] for (gpu,) in rows] == [18 * GIB, 18 * GIB + (300 << 20)]


def test_only_ecc_errors_that_come_while_we_watch_are_held_against_the_job(job, gpus):
    gpus.set({}, {"ecc": 5})
    with watching(job["launcher"], variables=gpus.variables) as reports:
        assert first(reports, lambda report: report["ranks"][1]["gpus"])["findings"] == []
        gpus.set({}, {"ecc": 7})
        (finding,) = first(reports, lambda report: report["findings"])["findings"]
    assert (finding["ranks"], finding["summary"]) == (
        [1],
        "GPU 1 has 2 new uncorrected ECC errors.",
    )


@pytest.mark.parametrize(
    ("xid", "words"), [(31, "which a program can cause"), (79, "points at the hardware")]
)
def test_an_xid_is_told_with_its_kind(job, gpus, xid, words):
    gpus.set({}, {"xid": xid})
    (finding,) = gpu_rows(job, gpus)[1]["findings"]
    assert finding["kind"] == "gpu_error" and f"Xid {xid}" in finding["summary"]
    assert words in finding["summary"]


@pytest.mark.parametrize("xid", [63, 92, 154, 156, 160, 162, 163])
def test_an_xid_of_upkeep_is_no_fault(job, gpus, xid):
    gpus.set({}, {"xid": xid, "recovery": 0})
    assert gpu_rows(job, gpus)[1]["findings"] == []


@pytest.mark.parametrize(
    ("figures", "ending"),
    [
        ({"xid": 156, "recovery": 4}, "GPU 1 needs a reset once its work has ended."),
        ({"xid": 13, "recovery": 1}, "which a program can cause, and needs a reset."),
        ({"xid": 48, "recovery": 0}, "and needs no reset, by its driver's word."),
        ({"xid": 48}, "and needs a reset."),
        ({"xid": 79}, "and needs its host rebooted."),
    ],
)
def test_the_drivers_own_recovery_action_outranks_the_catalogue(job, gpus, figures, ending):
    gpus.set({}, figures)
    (finding,) = gpu_rows(job, gpus)[1]["findings"]
    assert finding["kind"] == "gpu_error" and finding["summary"].endswith(ending)


def test_on_wsl2_a_descriptor_shows_that_a_rank_has_opened_its_gpu(work, gpus, namespaces):
    shutil.copy(nvml_library(), work.folder / "libcuda.so.1")
    own_dev = (
        f"cd {work.folder} && mkdir dev"
        " && mount -t tmpfs none dev && touch dev/dxg dev/null dev/urandom"
        " && mount --bind /dev/null dev/null && mount --bind /dev/urandom dev/urandom"
        ' && mount --rbind dev /dev && exec "$@" 9< /dev/dxg'
    )
    script = "import torch, signals; signals.say(); signals.listen()"
    command = ["unshare", "--mount", "sh", "-c", own_dev, "-", PYTHON, "-c", script]
    pid = work.start(command, {"LD_PRELOAD": str(work.folder / "libcuda.so.1")}).pid
    work.hear()
    assert read_image(ProcessMemory(pid)).gpu_maker == "nvidia"


@pytest.mark.parametrize(
    ("reasons", "kinds"), [(POWER_CAP, set()), (POWER_BRAKE, {"gpu_power", "gpu_throttling"})]
)
def test_the_power_cap_is_no_warning_by_itself(job, gpus, reasons, kinds):
    gpus.set({}, {}, power=349_000, reasons=reasons)
    assert {finding["kind"] for finding in gpu_rows(job, gpus)[1]["findings"]} == kinds


@pytest.mark.parametrize(
    ("node", "sources"), [("/dev/null", []), ("/dev/nvidia0", ["nvml"]), ("/dev/kfd", ["rocm"])]
)
def test_only_the_figures_that_a_job_could_have_are_missed(work, forker, gpus, node, sources):
    job = hung_job(work, forker, node)
    gpus.set({"init": -9})
    assert [gap["source"] for gap in gpu_rows(job, gpus)[1]["unavailable"]] == sources
    gpus.set({}, {})
    assert [len(rows) for rows in gpu_rows(job, gpus)[0]] == [sources == ["nvml"]] * 2
