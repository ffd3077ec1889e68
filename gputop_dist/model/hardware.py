"""Hosts and their GPUs. An unknown figure is None."""

from typing import Literal

from msgspec import Struct

LOW_POWER_SHARE = 0.4
"""Of the limit. A kernel that spins shows full utilization, and draws less than this."""
FULL_UTILIZATION = 90
"""The figure is sampled, so a GPU that never rests does not always show 100."""

POWER_CAP = "power cap"
"""The one reason for throttling that is normal in a busy GPU."""


class Gpu(Struct, frozen=True, gc=False):
    index: int
    uuid: str
    name: str = ""
    bus_id: str = ""
    memory_used: int | None = None
    memory_total: int | None = None
    utilization: int | None = None
    power: float | None = None
    power_limit: float | None = None
    temperature: int | None = None
    throttling: tuple[str, ...] = ()
    ecc_errors: int | None = None
    xids: tuple[int, ...] = ()
    lost: bool = False


class GpuUse(Struct, frozen=True, gc=False):
    """A rank's part of a GPU."""

    index: int
    memory: int | None
    inferred: bool = False
    """Matched by CUDA_VISIBLE_DEVICES and local rank, as NVML did not list the pid."""


class Trap(Struct, frozen=True, gc=False):
    """A setting of a host that is known to hang or slow multi-GPU jobs."""

    name: str
    problem: str
    remedy: str


Victim = Literal["loader_worker", "child", "launcher", "unseen"]


class OomKill(Struct, frozen=True, gc=False):
    """One in a job's cgroup that ended something other than a rank."""

    time: float
    victim: Victim
    """`unseen` is a process that lived too briefly to be seen, or is no part of the job."""
    rank: int | None = None
    """Whose child it was."""
    pid: int | None = None
    name: str = ""


class Host(Struct, frozen=True, gc=False):
    name: str
    seen_at: float
    boot_id: str = ""
    memory_used: int | None = None
    """Without reclaimable cache."""
    memory_limit: int | None = None
    memory_scope: str = "host"
    """`host` or `cgroup`: the limit that is nearest to being reached."""
    shm_used: int | None = None
    shm_limit: int | None = None
    gpus: tuple[Gpu, ...] = ()
    gpus_seen_at: float | None = None
    traps: tuple[Trap, ...] = ()
    problem: str | None = None
    """Why a remote host's data is old or missing, to follow its name."""
    clock_error: float = 0.0
    """How far its times may be off from the monitor's, after correction."""
    oom_kills: tuple[OomKill, ...] = ()

    def gpu(self, index: int) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.index == index), None)
