"""Real jobs in a memory cgroup, and real OOM kills."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from gputop_dist.probes.linux.host_memory import HostMemory, OomCounter
from tests.support.jobs import PYTHON, assert_all_end
from tests.support.tool import first, first_alarm, gist, watching

# As in a container, the kernel's log does not help.
NO_KERNEL_LOG = ["unshare", "--mount", "sh", "-c", 'mount -B /dev/null /dev/kmsg; exec "$@"', "-"]


@pytest.fixture
def cgroup():
    """A memory cgroup under our own, and the names of its limit and usage files."""
    folders = HostMemory(os.getpid()).folders
    folder = Path(folders[0] if folders else "/nonexistent", f"gputop-dist-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"a cgroup cannot be made under our own: {error.strerror}")
    try:
        for names in (
            ("memory.limit_in_bytes", "memory.swappiness"),
            ("memory.max", "memory.swap.max"),
        ):
            if (folder / names[0]).exists():
                (folder / names[1]).write_text("0")
                yield folder, folder / names[0]
                return
        pytest.skip("the memory controller is not delegated to our cgroup")
    finally:
        assert_all_end(map(int, (folder / "cgroup.procs").read_text().split()))
        folder.rmdir()


@pytest.fixture
def limited(cgroup, work, namespaces):
    """The reports on a scenario that has so many MiB of room left."""

    @contextlib.contextmanager
    def watch(scenario, room):
        folder, limit = cgroup
        enter = f'echo $$ > {folder}/cgroup.procs && exec "$@"'
        job = work.start(["sh", "-c", enter, "-", PYTHON, "faults.py", scenario, 2])
        work.hear()
        limit.write_text(str(2 << 30))
        limit.write_text(str(HostMemory(job.pid).read().used + (room << 20)))
        kills = OomCounter(job.pid)
        try:
            with watching(job.pid, hang_after=None, prefix=NO_KERNEL_LOG) as reports:
                yield reports
        finally:
            # It may, while the first frees its memory. Only CAP_SYS_RESOURCE could shield the rest.
            if kills.rise().kills > 1:
                pytest.skip("the kernel killed a second process, which is another scenario")

    return watch


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


@pytest.mark.pace
def test_a_leak_is_warned_of_in_time_and_the_kill_is_explained(limited, work):
    with limited("leak", 240) as reports:
        next(reports)
        work.tell()
        warned = first(reports, lambda r: "host_memory" in [f["kind"] for f in r["findings"]])
        (work.folder / "hurry").touch()
        died = first_alarm(reports)
    finding = warned["findings"][0]
    assert finding["ranks"] == [1] and "runs out in about" in finding["summary"]
    assert warned["hosts"][0]["memory_scope"] == "cgroup"
    # Until then the job leaked at most 10 MiB a second, so this room is at least ten seconds.
    assert (
        warned["hosts"][0]["memory_limit_bytes"] - warned["hosts"][0]["memory_used_bytes"]
        > 100 << 20
    )
    assert gist(died) == ("failed", "died", [1]) and "OOM killer" in died["verdict"]["summary"]
    assert died["ranks"][1]["exit"].items() >= {"code": -9, "oom_killed": True}.items()


def test_a_sudden_kill_is_explained(limited, work):
    with limited("hoard", 600) as reports:
        next(reports)
        work.tell()
        last = list(reports)[-1]
    assert gist(last) == ("failed", "died", [1]) and "OOM killer" in last["verdict"]["summary"]
    assert [bool(rank["exit"]["oom_killed"]) for rank in last["ranks"]] == [False, True]
    assert not findings(last, "oom_kill")


@pytest.mark.parametrize("scenario", ["workers", "brief_worker"])
def test_a_killed_loader_worker_is_told_with_its_rank(limited, work, scenario):
    with limited(scenario, 200) as reports:
        next(reports)
        work.tell()
        last = list(reports)[-1]
    assert gist(last) == ("failed", "died", [1]), last["verdict"]
    assert "The OOM killer ended a loader worker of rank 1" in last["verdict"]["summary"]
    assert not last["ranks"][1]["exit"]["oom_killed"]


def test_a_rank_that_outlives_its_child_is_not_taken_for_the_victim(limited, work):
    with limited("pool", 200) as reports:
        next(reports)
        work.tell()
        report = first(reports, lambda report: findings(report, "oom_kill"))
        os.kill(report["ranks"][1]["pid"], signal.SIGKILL)
        died = first(reports, lambda report: report["ranks"][1]["exit"])
    (finding,) = findings(report, "oom_kill")
    assert finding["ranks"] == [1] and "a child process of rank 1" in finding["summary"]
    assert died["ranks"][1]["exit"].items() >= {"code": -9, "oom_killed": False}.items()
    assert died["verdict"]["summary"] == "Rank 1 was killed by SIGKILL."


@pytest.mark.parametrize(("scenario", "is_warned"), [("large_workers", True), ("workers", False)])
def test_too_little_room_for_another_set_of_workers(limited, scenario, is_warned):
    """Forked workers share most of their RSS, which alone would not fit in either case."""
    with limited(scenario, 150) as reports:
        report = [next(reports) for _ in range(3)][-1]
    assert report["ranks"][1]["workers_memory_bytes"] > 150 << 20
    found = [(f["ranks"], "another set" in f["summary"]) for f in findings(report, "host_memory")]
    assert found == [([1], True)] * is_warned
