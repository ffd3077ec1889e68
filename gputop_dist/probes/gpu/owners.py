"""Which GPUs a rank uses."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputop_dist.model.hardware import Allocator, Gpu, GpuUse
from gputop_dist.probes.gpu.interface import Reading


class Signs(NamedTuple):
    """What a rank's own process shows of its GPUs."""

    uses_cuda: bool = False
    allocators: tuple[Allocator, ...] = ()
    """By CUDA's numbers for the devices, the busiest first."""
    visible: tuple[str | None, ...] = (None,)
    """CUDA_VISIBLE_DEVICES as it is now, and as the process began. CUDA reads it only once, so a
    script may have set it in time or too late."""
    local_rank: int | None = None


def gpus_of(
    readings: Sequence[Reading], pid: int, signs: Signs
) -> tuple[tuple[GpuUse, ...], tuple[Allocator, ...]]:
    """A rank's GPUs, the one that it computes on first, and its allocators with NVML's indices."""
    listed = (GpuUse(r.gpu.index, r.processes[pid]) for r in readings if pid in r.processes)
    uses = sorted(listed, key=lambda use: -(use.memory or 0))
    orders = [_devices(readings, visible, signs.allocators) for visible in signs.visible]
    fitting = (at for at, order in enumerate(orders) if _fits(order, readings, uses, signs))
    choice = next(fitting, 0)
    if not uses and signs.uses_cuda:
        uses = _inferred(orders[choice], signs.visible[choice], signs)
    allocators = _on_gpus(signs.allocators, uses, orders[choice])
    own = allocators[0].index if allocators else None
    return tuple(sorted(uses, key=lambda use: use.index != own)), allocators


def _fits(
    devices: list[int], readings: Sequence[Reading], listed: Sequence[GpuUse], signs: Signs
) -> bool:
    """Whether NVML bears out that CUDA numbers the rank's GPUs in this way."""
    used = {reading.gpu.index: reading.gpu.memory_used for reading in readings}
    for held in signs.allocators:
        if held.index >= len(devices):
            return False
        index = devices[held.index]
        # NVML's figure is a moment older than the allocator's.
        is_too_empty = (size := used.get(index)) is not None and 2 * size < held.reserved
        if all(use.index != index for use in listed) if listed else is_too_empty:
            return False
    return True


def _inferred(devices: list[int], visible: str | None, signs: Signs) -> list[GpuUse]:
    """Where its tensors are, or else what its local rank implies."""
    own = 0 if visible and "," not in visible else signs.local_rank
    positions = tuple(held.index for held in _fullest_first(signs.allocators)) or (own,)
    usable = (at for at in positions if at is not None and at < len(devices))
    return [GpuUse(devices[at], None, inferred=True) for at in usable]


def _on_gpus(
    allocators: Sequence[Allocator], uses: Sequence[GpuUse], devices: list[int]
) -> tuple[Allocator, ...]:
    indices = dict(enumerate(devices))
    if not {indices.get(held.index) for held in allocators} <= {use.index for use in uses}:
        # CUDA puts faster GPUs first, so their sizes have to tell which is which.
        pairs = zip(_fullest_first(allocators), uses, strict=False)
        indices = {held.index: use.index for held, use in pairs}
    return tuple(replace(a, index=indices[a.index]) for a in allocators if a.index in indices)


def _fullest_first(allocators: Sequence[Allocator]) -> list[Allocator]:
    return sorted(allocators, key=lambda found: -found.reserved)


def _devices(
    readings: Sequence[Reading], visible: str | None, allocators: Sequence[Allocator]
) -> list[int]:
    """Without NVML, only torch's allocator shows that there is a GPU."""
    if readings or not allocators:
        return visible_devices([reading.gpu for reading in readings], visible)
    items = [item.strip() for item in (visible or "").split(",")]
    if all(item.isascii() and item.isdecimal() and len(item) < 4 for item in items):
        return list(map(int, items))
    return list(range(max(found.index for found in allocators) + 1))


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
