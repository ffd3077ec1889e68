"""Whether a GPU's figures also hold the work of processes that are no ranks of the job."""

from collections.abc import Collection

from msgspec.structs import replace

from gputop_dist.model.hardware import BARE_CONTEXT, Gpu
from gputop_dist.probes.gpu.interface import Reading

# A display server keeps a few MiB on every GPU, also on those that it draws nothing on.
_IDLE_DISPLAY = 64 << 20
_LEAST_UTILIZATION = 2
# NVML only samples who runs, so beside a process that takes this much its split is not trusted.
_MOST_UTILIZATION = 50


def with_strangers(reading: Reading, ranks: Collection[int], unlisted: int) -> Gpu:
    """`ranks` are pids. `unlisted` more ranks are on this GPU, under pids that we do not know."""
    gpu, rates = reading.gpu, reading.rates
    computing = {pid: size for pid, size in reading.processes.items() if pid not in ranks}
    drawing = {pid: size for pid, size in reading.graphics.items() if pid not in ranks}
    if unlisted:
        # Any one of these may be a rank. Those that hold a bare context and rest do not matter.
        in_use = [
            pid
            for pid, size in computing.items()
            if size is None or size > BARE_CONTEXT or (rates or {}).get(pid, (0, 0))[0]
        ]
        if len(in_use) > unlisted:
            return replace(gpu, has_strangers=True)
        drawing = {pid: size for pid, size in drawing.items() if pid not in computing}
        computing = {}
    if rates is None:
        draws = any(size is None or size > _IDLE_DISPLAY for size in drawing.values())
        return replace(gpu, has_strangers=draws or bool(computing))
    theirs = [rates[pid] for pid in rates.keys() & (computing | drawing)]
    utilization, activity = (sum(rate[at] for rate in theirs) for at in (0, 1))
    if max(utilization, activity) < _LEAST_UTILIZATION:
        return gpu
    is_light = utilization < _MOST_UTILIZATION
    return replace(gpu, has_strangers=True, strangers_activity=activity if is_light else None)
