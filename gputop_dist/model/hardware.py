"""Hosts and their GPUs. An unknown figure is None."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

FULL_UTILIZATION = 90
"""The figure is sampled, so a GPU that never rests does not always show 100."""

POWER_CAP = "power cap"
"""The one reason for throttling that is normal in a busy GPU."""
POWER_TROUBLES = "power brake", "hardware slowdown"
"""The reasons that a power supply can cause (nvml.h, nvmlClocksEventReason)."""

# NVIDIA's "Xid Errors". Its k8s-device-plugin does not count these against a GPU's health.
PROGRAM_XIDS = {
    13: "a fault in a kernel",
    31: "a bad memory access",
    43: "work stopped after a fault",
    45: "a clean-up after an abort",
    68: "a fault in the video decoder",
    109: "a kernel that would not yield",
}

Load = Literal["rests", "waits", "works"]
"""A kernel that `waits` fills the GPU, and computes nothing."""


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
    """Uncorrected ones, since the first look."""
    xids: tuple[int, ...] = ()
    lost: bool = False
    memory_activity: int | None = None
    """The percentage of time in which its memory was read or written."""
    earlier_ecc_errors: int = 0
    """The driver's count at the first look, which may be older than the job."""
    has_strangers: bool = False
    """Processes that are no ranks of the job use it too."""

    @property
    def hardware_xids(self) -> tuple[int, ...]:
        return tuple(xid for xid in self.xids if xid not in PROGRAM_XIDS)

    @property
    def is_broken(self) -> bool:
        return bool(self.lost or self.ecc_errors or self.hardware_xids)


class GpuUse(Struct, frozen=True, gc=False):
    """A rank's part of a GPU."""

    index: int
    memory: int | None
    inferred: bool = False
    """Matched by CUDA_VISIBLE_DEVICES and local rank, as NVML did not list the pid."""


class Allocator(Struct, frozen=True, gc=False):
    """What torch's caching allocator holds on one GPU, in bytes."""

    index: int
    allocated: int
    """By tensors."""
    reserved: int
    """By tensors and the cache."""
    peak_allocated: int
    retries: int
    """Times that it had to empty its cache to find room."""
    ooms: int


LINK_TRAPS = "iommu", "acs", "p2p", "nvlink", "pcie", "wsl2"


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


Link = Literal["", "nvlink", "pcie"]
"""The slowest between the job's GPUs on one host. Empty if there are not two, or it is unknown."""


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
    link: Link = ""

    def gpu(self, index: int) -> Gpu | None:
        for gpu in self.gpus:
            if gpu.index == index:
                return gpu
        return None


def gpus_used(host: Host | None, uses: Iterable[GpuUse]) -> list[Gpu]:
    """Those that the host has figures for."""
    return [gpu for use in uses if (gpu := host.gpu(use.index))] if host else []
