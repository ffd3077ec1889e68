"""Which GPUs a rank uses."""

from collections.abc import Collection, Sequence

from gputop_dist.model.hardware import Gpu, GpuUse
from gputop_dist.probes.gpu.nvml import Reading


def gpus_of(
    readings: Sequence[Reading], pids: Collection[int], visible: str | None, local_rank: int | None
) -> tuple[GpuUse, ...]:
    """By pid, the fullest first. Else what CUDA_VISIBLE_DEVICES and the local rank imply."""
    listed = [
        GpuUse(reading.gpu.index, reading.processes[pid])
        for reading in readings
        for pid in pids
        if pid in reading.processes
    ]
    if listed:
        return tuple(sorted(listed, key=lambda use: -(use.memory or 0)))
    devices = visible_devices([reading.gpu for reading in readings], visible)
    position = 0 if visible and "," not in visible else local_rank
    if position is None or position >= len(devices):
        return ()
    return (GpuUse(devices[position], None, inferred=True),)


def visible_devices(gpus: Sequence[Gpu], visible: str | None) -> list[int]:
    """NVML indices in CUDA's order, taking that to be PCI order, as it is for like GPUs."""
    indices = [gpu.index for gpu in gpus]
    if visible is None:
        return indices
    devices = []
    for item in (part.strip() for part in visible.split(",")):
        if item.startswith("GPU-"):
            matches = [gpu.index for gpu in gpus if gpu.uuid.startswith(item)]
        else:
            matches = [index for index in indices if str(index) == item]
        if len(matches) != 1:
            break  # CUDA ends the list at an item that it cannot use.
        devices += matches
    return devices if len(set(devices)) == len(devices) else []
