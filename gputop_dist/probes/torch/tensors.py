"""A Python tensor's shape, device and version, and its value if it is one number on the CPU."""

import contextlib
import math
import struct
from typing import NamedTuple

from gputop_dist.probes.memory.containers import type_name
from gputop_dist.probes.memory.reading import BadRead, Memory, word, words
from gputop_dist.probes.torch.layouts import DTYPES

_BASES = "torch._C.TensorBase", "torch._C._TensorBase"
# In a TensorImpl (c10/core/TensorImpl.h), as words: where the number of dimensions may be, and how
# far behind it the number of elements is. Five sizes fit in between, and more lie elsewhere.
_DIMENSIONS, _TO_COUNT, _INLINE_SIZES = range(7, 13), 12, 5
_MOST_DIMENSIONS = 64
# The storage comes after the counts of references, and the version counter this far behind it.
_STORAGE, _TO_VERSION = range(2, 4), 3
# After the number of elements: the dtype, then the device's type and index, and whether it has one.
_KIND = struct.Struct("<Hbx?3x")
_CPU = 0
# In an AutogradMeta (torch/csrc/autograd/variable.h) `grad_fn_` is among the first so many words.
_TO_GRAD_FN = 8
_FLOATS = {"float16": "<e", "float32": "<f", "float64": "<d", "bfloat16": "<H"}


class _Impl(NamedTuple):
    fields: tuple[int, ...]
    count_at: int
    sizes: tuple[int, ...]

    @property
    def dtype_on_cpu(self) -> int | None:
        kind = self.fields[self.count_at + 1].to_bytes(8, "little")
        dtype, device, has_device = _KIND.unpack(kind)
        return dtype if has_device and device == _CPU else None

    def version_at(self, memory: Memory) -> int | None:
        found = (at + _TO_VERSION for at in _STORAGE)
        return next((at for at in found if b"Version" in type_name(memory, self.fields[at])), None)


def _impl_of(memory: Memory, tensor: int) -> _Impl | None:
    """The sizes are accepted where their product is the number of elements."""
    # Up to torch 2.9 a flag comes before the pointer, and without the GIL two words more.
    impl = next((at for at in words(memory, tensor + 16, 4) if b"Impl" in type_name(memory, at)), 0)
    if not impl:
        return None
    fields = words(memory, impl, _DIMENSIONS.stop + _TO_COUNT + 1)
    for at in _DIMENSIONS:
        count = fields[at]
        if count <= _MOST_DIMENSIONS:
            sizes = fields[at + 1 : at + 1 + count]
            sizes = sizes if count <= _INLINE_SIZES else words(memory, fields[at + 1], count)
            if math.prod(sizes) == fields[at + _TO_COUNT] and max(sizes, default=0) < 1 << 62:
                return _Impl(fields, at + _TO_COUNT, sizes)
    return None


def is_tensor(lineage: tuple[str, ...]) -> bool:
    return bool(lineage) and lineage[-1] in _BASES


def shape_of(memory: Memory, tensor: int) -> tuple[int, ...] | None:
    impl = _impl_of(memory, tensor)
    return impl.sizes if impl else None


def is_on_cpu(memory: Memory, tensor: int) -> bool:
    impl = _impl_of(memory, tensor)
    return impl is not None and impl.dtype_on_cpu is not None


def has_graph(memory: Memory, tensor: int) -> bool:
    """Whether it has a `grad_fn`. Its AutogradMeta, which holds that, follows its storage."""
    impl = _impl_of(memory, tensor)
    version_at = impl.version_at(memory) if impl else None
    meta = impl.fields[version_at - _TO_VERSION + 1] if impl and version_at else 0
    if b"Meta" not in type_name(memory, meta):
        return False
    return any(b"Backward" in type_name(memory, at) for at in words(memory, meta, _TO_GRAD_FN))


def value_of(memory: Memory, tensor: int) -> float | None:
    impl = _impl_of(memory, tensor)
    version_at = impl.version_at(memory) if impl else None
    if impl is None or version_at is None or impl.fields[impl.count_at] != 1:
        return None
    dtype = impl.dtype_on_cpu
    name = DTYPES[dtype] if dtype is not None and dtype < len(DTYPES) else ""
    if name not in _FLOATS:
        return None
    # In each of these classes the first field follows the same counts of references.
    first, size = version_at - _TO_VERSION, struct.calcsize(_FLOATS[name])
    data = word(memory, impl.fields[first] + 8 * first) + size * impl.fields[impl.count_at - 1]
    raw = memory.read(data, size)
    # Memory that was freed meanwhile holds anything.
    if _impl_of(memory, tensor) != impl or memory.read(data, size) != raw:
        return None
    if name == "bfloat16":
        name, raw = "float32", bytes(2) + raw
    return float(struct.unpack(_FLOATS[name], raw)[0])


class Version(NamedTuple):
    """How often a tensor has been changed in place. That is counted on the host, for any device."""

    memory: Memory
    address: int
    vtable: int
    offset: int

    def read(self) -> int | None:
        """None once it has been freed."""
        with contextlib.suppress(BadRead):
            block = self.memory.read(self.address, self.offset + 4)
            if int.from_bytes(block[:8], "little") == self.vtable:
                return int.from_bytes(block[-4:], "little")
        return None


def version_of(memory: Memory, tensor: int) -> Version | None:
    impl = _impl_of(memory, tensor)
    at = impl.version_at(memory) if impl else None
    if impl is None or at is None:
        return None
    return Version(memory, impl.fields[at], word(memory, impl.fields[at]), 8 * (at - _TO_VERSION))
