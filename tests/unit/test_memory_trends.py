"""Growth is a warning. A sawtooth or a plateau is none."""

import random

import pytest

from gputop_dist.model.hardware import Gpu, GpuUse, Host
from gputop_dist.model.snapshot import Effort, Job, RankSample, Snapshot
from gputop_dist.monitor.history import History
from gputop_dist.probes.linux.host_memory import HostMemory, MemoryUse
from gputop_dist.report.explain.findings import finding_text

LIMIT = 100 << 30


def findings(share_at, seconds, what="host_memory"):
    """For each second, the findings of a job whose use is this share of the limit."""
    history, rng = History(None), random.Random(0)
    for second in range(seconds):
        used = dict.fromkeys(("host_memory", "shm", "gpu_memory"), 1 << 30)
        used[what] = int(LIMIT * (share_at(second) + rng.uniform(0, 0.002)))
        now = 1e9 + second
        gpus = (Gpu(0, "", memory_used=used["gpu_memory"], memory_total=LIMIT),)
        host = Host("a", now, "", used["host_memory"], LIMIT, "host", used["shm"], LIMIT, gpus)
        rank = RankSample(
            0, "a", now, memory=1 << 30, workers_memory=used["host_memory"], effort=Effort(1, 1),
            gpus=(GpuUse(0, None),), sight="stacks",
        )  # fmt: skip
        yield history.view_of(
            Snapshot(now, Job(1, "python", world_size=1), (rank,), (host,))
        ).assessment.findings


@pytest.mark.parametrize("what", ["host_memory", "shm", "gpu_memory"])
@pytest.mark.parametrize("seconds", [40, 3000])
def test_steady_growth_is_warned_of_well_before_the_limit(what, seconds):
    found = list(findings(lambda second: 0.3 + 0.7 * second / seconds, seconds - 12, what))
    assert [finding.kind for finding in found[-1]] == [what]
    assert all(found[-seconds // 4 :])
    if what == "host_memory":
        assert "The workers of rank 0 are growing" in finding_text(found[-1][0])


def test_a_leak_under_a_sawtooth_is_still_seen():
    found = list(findings(lambda second: 0.4 + second / 4000 + second % 20 / 200, 1900))
    assert found[-1]


@pytest.mark.parametrize(
    "share_at",
    [
        lambda second: 0.95,
        lambda second: 0.8 - 0.3 * (second % 30) / 30,
        lambda second: 0.5 + 0.3 * ((second + 56) % 60) / 60,
        lambda second: 0.5 if second < 100 else 0.9,
        lambda second: min(0.4, 0.1 + second / 200),
    ],
)
def test_a_plateau_a_step_or_a_sawtooth_is_no_warning(share_at):
    assert not any(findings(share_at, 600))


@pytest.mark.parametrize(
    ("line", "mount", "limit", "usage", "prefix"),
    [
        ("0::/a/b", "cgroup2 cgroup2 rw", "memory.max", "memory.current", ""),
        (
            "4:memory:/a/b\n0::/",
            "cgroup cgroup rw,memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ],
)
def test_an_ancestors_limit_applies_and_cache_is_left_out(
    tmp_path, line, mount, limit, usage, prefix
):
    files = {
        "proc/7/cgroup": line,
        "proc/self/mountinfo": f"1 1 0:1 / {tmp_path}/fs rw - {mount}",
        "proc/meminfo": "MemTotal: 1000 kB\nMemAvailable: 900 kB",
        f"fs/a/b/{limit}": "max",
        f"fs/a/{limit}": "5000",
        f"fs/a/{usage}": "4000",
        "fs/a/memory.stat": f"{prefix}inactive_file 700\n{prefix}active_file 300",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert HostMemory(7, f"{tmp_path}/proc").read() == MemoryUse(3000, 5000, "cgroup")
