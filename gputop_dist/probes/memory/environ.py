"""A process's environment as it is now. /proc has only that of its start."""

import contextlib
import os
import struct

from gputop_dist.probes.memory.libraries import exported_by
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory, c_string, word

_MOST_VARIABLES = 8192
_LONGEST_VARIABLE = 4096
_LIBC = b"/libc.so", b"/libc-", b"/ld-musl"


class LiveEnvironment:
    def __init__(self, memory: ProcessMemory) -> None:
        self._memory = memory
        self._environ = exported_by(memory, memory.maps(), _LIBC, b"environ")
        self._pointers = b""
        self._variables: dict[str, str] | None = None

    def read(self) -> dict[str, str] | None:
        """The same object while nothing has changed, or if it cannot be read again."""
        with contextlib.suppress(BadRead):
            table = word(self._memory, self._environ or 0)
            if self._pointers and self._memory.read(table, len(self._pointers)) == self._pointers:
                return self._variables
            pointers = self._table(table)
            self._variables, self._pointers = self._entries(pointers), pointers
        return self._variables

    def _table(self, address: int) -> bytes:
        """With the null that ends it."""
        found = b""
        while len(found) < 8 * _MOST_VARIABLES:
            at = address + len(found)
            found += self._memory.read(at, 4096 - at % 4096)
            pointers = memoryview(found).cast("Q").tolist()
            if 0 in pointers:
                return found[: 8 * pointers.index(0) + 8]
        raise BadRead("an environment without an end")

    def _entries(self, pointers: bytes) -> dict[str, str]:
        texts = (
            c_string(self._memory, pointer, _LONGEST_VARIABLE)
            for (pointer,) in struct.iter_unpack("<Q", pointers[:-8])
        )
        pairs = (os.fsdecode(text).partition("=") for text in texts)
        return {name: value for name, _, value in pairs}
