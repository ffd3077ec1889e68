"""The statistics of torch's caching allocator, as `torch.cuda.memory_stats()` gives them."""

import contextlib
import struct
from collections.abc import Sequence

from gputop_dist.model.hardware import Allocator
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.containers import type_name, vector_bytes
from gputop_dist.probes.memory.reading import BadRead, Memory, is_pointer, word, words
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.image import TorchImage

# A StatArray is a Stat for all pools, the small and the large one. Each is the current figure, its
# peak, and two totals (c10/core/Allocator.h).
_STAT_ARRAY = struct.Struct("<12q")
_ALLOCATED, _RESERVED, _ARRAYS_BEFORE_POOLS, _ARRAYS_AFTER_POOLS = 4, 5, 6, 3
_TOTAL = 2
_COUNTS = struct.Struct("<2q")
_MOST_DEVICES = 128
_LARGEST = 1 << 50
_TRIES = 3
# The job changes the figures as they are read, so one look that does not add up means nothing.
_MOST_FAILED_LOOKS = 3

_OTHERS = {
    b"CudaMallocAsync": (
        "the job uses the cudaMallocAsync allocator",
        "leave `backend:cudaMallocAsync` out of PYTORCH_CUDA_ALLOC_CONF",
    ),
    b"": ("the job has plugged in an allocator of its own", "use that allocator's own statistics"),
}
_UNKNOWN = Unavailable(
    "allocator", "this torch build's allocator has an unknown layout", "use a newer gputop-dist"
)


class AllocatorReader:
    def __init__(self, memory: Memory, image: TorchImage) -> None:
        self._memory, self._library = memory, image.libraries["allocator"].base
        self._offsets = layouts.BehindMutexes(image.architecture.mutex_size)
        self._pointer: int | None = None
        self._last: tuple[Allocator, ...] = ()
        self._failed_looks = 0
        self.problem: Unavailable | None = None

    def read(self) -> tuple[Allocator, ...]:
        """Of each device that has been used, the busiest first. `index` is CUDA's."""
        for _ in range(_TRIES):
            with contextlib.suppress(BadRead):
                self._last, self._failed_looks = self._read(), 0
                return self._last
        self._failed_looks += 1
        if self._failed_looks >= _MOST_FAILED_LOOKS or not self._last:
            self._last, self.problem = (), _UNKNOWN
        return self._last

    def _read(self) -> tuple[Allocator, ...]:
        memory, self.problem = self._memory, None
        self._pointer = self._pointer or elf.exported(memory, self._library, layouts.ALLOCATOR)
        allocator = word(memory, self._pointer or 0)
        kind = type_name(memory, allocator)
        if not kind:
            raise BadRead("no allocator")
        if b"NativeCachingAllocator" not in kind:
            reason, remedy = next(words for name, words in _OTHERS.items() if name in kind)
            self.problem = Unavailable("allocator", f"{reason}, whose figures are not read", remedy)
            return ()
        found = (self._device(at, device) for at, device in enumerate(self._devices(allocator)))
        # The GPU that computes makes and frees tensors all the time, and a stray one's lie still.
        # Counts of one magnitude are a tie, so that like GPUs do not keep changing places.
        busiest = sorted(filter(None, found), key=lambda f: (-f[1].bit_length(), -f[0].reserved))
        return tuple(held for held, _ in busiest)

    def _devices(self, allocator: int) -> Sequence[int]:
        for offset in self._offsets.allocator_devices:
            with contextlib.suppress(BadRead):
                begin, end, capacity = words(self._memory, allocator + offset, 3)
                pointers = vector_bytes(self._memory, begin, end, 8, _MOST_DEVICES)
                devices = memoryview(pointers).cast("Q").tolist()
                if devices and end <= capacity and all(map(is_pointer, devices)):
                    return devices
        if all(
            any(words(self._memory, allocator + at, 3)) for at in self._offsets.allocator_devices
        ):
            raise BadRead("no vector of devices")
        return ()  # torch has not begun to use CUDA.

    def _device(self, index: int, device: int) -> tuple[Allocator, int] | None:
        for offset in self._offsets.device_stats:
            with contextlib.suppress(BadRead):
                return self._stats(index, device + offset)
        raise BadRead("no statistics")

    def _stats(self, index: int, address: int) -> tuple[Allocator, int] | None:
        """With the number of allocations that it has made."""
        arrays = _STAT_ARRAY.size * (_ARRAYS_BEFORE_POOLS + _ARRAYS_AFTER_POOLS)
        size = arrays + max(layouts.PRIVATE_POOLS_SIZES) + _COUNTS.size
        block = self._memory.read(address, size)
        before = [_stat(block, at * _STAT_ARRAY.size) for at in range(_ARRAYS_BEFORE_POOLS)]
        if not any(block[: _STAT_ARRAY.size * _ARRAYS_BEFORE_POOLS]):
            return None
        (allocated, peak), (reserved, _) = before[_ALLOCATED], before[_RESERVED]
        for pools in layouts.PRIVATE_POOLS_SIZES:
            with contextlib.suppress(BadRead):
                start = _STAT_ARRAY.size * _ARRAYS_BEFORE_POOLS + pools
                (active, _), _, (requested, _) = (
                    _stat(block, start + at * _STAT_ARRAY.size) for at in range(_ARRAYS_AFTER_POOLS)
                )
                counts = _COUNTS.unpack_from(block, arrays + pools)
                if max(allocated, requested) <= active <= reserved and all(map(_is_figure, counts)):
                    held = Allocator(index, allocated, reserved, peak, *counts)
                    return held, _STAT_ARRAY.unpack_from(block)[_TOTAL]
        raise BadRead("statistics that do not add up")


def _is_figure(value: int) -> bool:
    return 0 <= value < _LARGEST


def _stat(block: bytes, offset: int) -> tuple[int, int]:
    """The current figure and its peak, if the two pools add up to it."""
    fields = _STAT_ARRAY.unpack_from(block, offset)
    (whole, small, large), peak = fields[::4], fields[1]
    if whole != small + large or whole > peak or not all(map(_is_figure, (small, large, peak))):
        raise BadRead("not a statistic")
    return whole, peak
