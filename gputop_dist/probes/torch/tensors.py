"""The shape of a Python tensor."""

import math

from gputop_dist.probes.memory.containers import type_name
from gputop_dist.probes.memory.reading import Memory, words

TYPES = "torch._C.TensorBase", "torch._C._TensorBase"
# In a TensorImpl (c10/core/TensorImpl.h), as words: where the number of dimensions may be, and how
# far behind it the number of elements is. Five sizes fit in between, and more lie elsewhere.
_DIMENSIONS, _TO_COUNT, _INLINE_SIZES = range(7, 13), 12, 5
_MOST_DIMENSIONS = 64


def shape_of(memory: Memory, tensor: int) -> tuple[int, ...] | None:
    """The sizes are accepted where their product is the number of elements."""
    # Up to torch 2.9 a flag comes before the pointer.
    impl = next((at for at in words(memory, tensor + 16, 2) if b"Impl" in type_name(memory, at)), 0)
    if not impl:
        return None
    fields = words(memory, impl, _DIMENSIONS.stop + _TO_COUNT)
    for at in _DIMENSIONS:
        count = fields[at]
        if count <= _MOST_DIMENSIONS:
            sizes = fields[at + 1 : at + 1 + count]
            sizes = sizes if count <= _INLINE_SIZES else words(memory, fields[at + 1], count)
            if math.prod(sizes) == fields[at + _TO_COUNT] and max(sizes, default=0) < 1 << 62:
                return sizes
    return None
