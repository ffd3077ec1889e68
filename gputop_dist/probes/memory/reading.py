"""Bounded reads of another process's memory, which is untrusted and changes under us."""

import os
import struct
from typing import BinaryIO, Protocol

from gputop_dist.errors import raise_if_ours

_LONGEST_READ = 64 << 20
_LOWEST_ADDRESS = 1 << 12
_HIGHEST_ADDRESS = 1 << 56


class BadRead(Exception):
    """The memory is gone, or does not hold what was expected."""


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes, or BadRead."""


class ProcessMemory:
    """/proc/PID/mem neither pauses the target nor follows its pid to a later process."""

    def __init__(self, pid: int, is_open: bool = True) -> None:
        self._pid = pid
        self._file: BinaryIO | None = None
        self._fd = -1
        if is_open:
            self.__enter__()

    def __enter__(self) -> None:
        self._file = open(f"/proc/{self._pid}/mem", "rb", buffering=0)
        self._fd = self._file.fileno()

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, address: int, size: int) -> bytes:
        if not (_LOWEST_ADDRESS <= address < _HIGHEST_ADDRESS and 0 <= size <= _LONGEST_READ):
            raise BadRead(f"{size} bytes at {address:#x}")
        try:
            data = os.pread(self._fd, size, address)
        except OSError as error:
            raise_if_ours(error)
            raise BadRead(f"{size} bytes at {address:#x}: {error.strerror}") from None
        if len(data) != size:
            raise BadRead(f"{size} bytes at {address:#x}: short read")
        return data

    def close(self) -> None:
        self._fd = -1
        if self._file:
            self._file.close()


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
