"""Bounded reads of another process's memory, which is untrusted and changes under us.

No read may reach a device's pages. For those, /proc/PID/mem calls the driver's `access` hook, in
which NVIDIA's drivers 595.44 to 595.58 crash (NVIDIA/open-gpu-kernel-modules, issue 1107). So that
file is never opened. process_vm_readv has no such path, whenever the device was mapped.

It could still fault in a page of CUDA's managed memory (kernel-open/nvidia-uvm/uvm.c), as the job
itself does when it touches one. So addresses at which a device is mapped are refused too.
"""

import bisect
import ctypes
import errno
import os
import re
import struct
import threading
import time
from typing import Protocol

from gputop_dist.errors import raise_if_ours
from gputop_dist.probes.linux import procfs

_LONGEST_READ = 64 << 20
_LOWEST_ADDRESS = 1 << 12
_HIGHEST_ADDRESS = 1 << 56
# The three exceptions are ordinary memory. Some drivers, and dma-buf, map files that have no path.
_DEVICE = re.compile(rb" (?:/dev/(?!shm/|zero|hugepages/)|anon_inode:|/dmabuf:)")
# The memory map takes a millisecond or more to read, which is as much as a thousand other reads.
_MAP_SECONDS, _MAP_SECONDS_AFTER_REFUSAL, _SHARED_MAP_SECONDS = 10.0, 1.0, 0.5
_PAGE = 4096

_process_vm_readv = ctypes.CDLL(None, use_errno=True).process_vm_readv
_iovec = struct.Struct("QQ").pack
_ONE, _NO_FLAGS = ctypes.c_ulong.from_param(1), ctypes.c_ulong.from_param(0)
_USUAL_READ = 8192


class BadRead(Exception):
    """The memory is gone, or does not hold what was expected."""


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes, or BadRead."""


def _buffer(size: int) -> tuple["ctypes.Array[ctypes.c_char]", bytes]:
    """A buffer, and the iovec that describes it."""
    buffer = ctypes.create_string_buffer(size)
    return buffer, _iovec(ctypes.addressof(buffer), size)


class _Scratch(threading.local):
    """Each thread keeps one buffer, as to make one costs half as much as the read."""

    def __init__(self) -> None:
        self.buffer = _buffer(_USUAL_READ)


_scratch = _Scratch()


class ProcessMemory:
    """Any thread may read through this, and the process is not paused for it."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._device_edges: list[int] = []
        self._mapped_at = -_MAP_SECONDS
        self._maps = b""

    def maps(self, is_due: bool = False) -> bytes:
        """Return the text of the memory map. The readers that a first look opens share one."""
        maps = self._maps
        if is_due or not maps or time.monotonic() - self._mapped_at > _SHARED_MAP_SECONDS:
            maps = self._maps = self._read_map()
        return maps

    def read(self, address: int, size: int) -> bytes:
        if not (_LOWEST_ADDRESS <= address < _HIGHEST_ADDRESS and 0 <= size <= _LONGEST_READ):
            raise BadRead(f"{size} bytes at {address:#x}")
        if time.monotonic() - self._mapped_at >= _MAP_SECONDS:
            self._read_map()
        if self._device_edges and self._is_refused(address, size):
            raise BadRead(f"{size} bytes at {address:#x}: a device's pages")
        buffer, local = _scratch.buffer if size <= _USUAL_READ else _buffer(size)
        count = _process_vm_readv(self.pid, local, _ONE, _iovec(address, size), _ONE, _NO_FLAGS)
        if count < 0:
            raise_if_ours(error := _last_error())
            raise BadRead(f"{size} bytes at {address:#x}: {error.strerror}")
        if count != size:
            raise BadRead(f"{size} bytes at {address:#x}: short read")
        return buffer[:size]  # type: ignore[return-value]

    def is_denied(self) -> bool:
        """Whether the kernel, or a sandbox, keeps us from reading any of it."""
        # Permission is checked first, and nothing is mapped at address 0.
        count = _process_vm_readv(self.pid, _scratch.buffer[1], _ONE, _iovec(0, 1), _ONE, _NO_FLAGS)
        return count < 0 and _last_error().errno in (errno.EPERM, errno.EACCES, errno.ENOSYS)

    def _read_map(self) -> bytes:
        now, maps = time.monotonic(), procfs.maps(self.pid)
        self._device_edges, self._mapped_at, self._maps = _device_edges(maps), now, b""
        return maps

    def _is_refused(self, address: int, size: int) -> bool:
        """A device may have been unmapped since, so an old map is read again before a refusal."""
        if not self._reaches_a_device(address, size):
            return False
        if time.monotonic() - self._mapped_at >= _MAP_SECONDS_AFTER_REFUSAL:
            self._read_map()
        return self._reaches_a_device(address, size)

    def _reaches_a_device(self, address: int, size: int) -> bool:
        edges = self._device_edges
        at = bisect.bisect_right(edges, address)
        return at % 2 == 1 or (at < len(edges) and edges[at] < address + size)


class Pages:
    """Memory that is read a page at a time, and only once. It suits small values that lie close.

    A value that is written after its page was read is not seen, so this serves one look.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes:
        at = address % _PAGE
        if (page := self._pages.get(address - at)) is None:
            try:
                page = self._memory.read(address - at, _PAGE)
            except BadRead:
                page = b""
            self._pages[address - at] = page
        is_inside = 0 < size <= len(page) - at
        return page[at : at + size] if is_inside else self._memory.read(address, size)


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _device_edges(maps: bytes) -> list[int]:
    """The start and the end of each mapping of a device, in order."""
    starts = dict.fromkeys(maps.rfind(b"\n", 0, at.start()) + 1 for at in _DEVICE.finditer(maps))
    ranges = (maps[start : maps.index(b" ", start)] for start in starts)
    return sorted(int(edge, 16) for found in ranges for edge in found.split(b"-"))


def is_pointer(value: int) -> bool:
    return _LOWEST_ADDRESS <= value < _HIGHEST_ADDRESS and value % 8 == 0


def word(memory: Memory, address: int) -> int:
    return int.from_bytes(memory.read(address, 8), "little")


def words(memory: Memory, address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}Q", memory.read(address, 8 * count))


def c_string(memory: Memory, address: int, longest: int = 128) -> bytes:
    in_page = min(longest, 4096 - address % 4096)
    data = memory.read(address, in_page)
    if b"\0" not in data and in_page < longest:
        data += memory.read(address + in_page, longest - in_page)
    return data.partition(b"\0")[0]
