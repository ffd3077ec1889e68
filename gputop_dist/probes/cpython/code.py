"""Code objects in another process's memory, for CPython 3.8 and later."""

import struct
from collections.abc import Iterator
from functools import lru_cache

from gputop_dist.probes.cpython.layouts import CodeLayout
from gputop_dist.probes.memory.reading import BadRead, Memory, word, words

_LONGEST_NAME = 4096
_LONGEST_STRING = 1 << 32
_LONGEST_TABLE = 4 << 20


def read_string(memory: Memory, layout: CodeLayout, address: int, longest: int) -> str:
    """Return the first `longest` characters of a string."""
    release = layout.release
    length, _, state = words(memory, address + release.shift + 16, 3)
    # From 3.14 a free-threaded build gives the first field a whole byte, and not two bits.
    state >>= 8 if release.is_free_threaded and release.minor >= 14 else 2
    width, compact, is_ascii = state & 7, state >> 3 & 1, state >> 4 & 1
    if length > _LONGEST_STRING or width not in (1, 2, 4) or not compact:
        raise BadRead("not a Python string")
    start = layout.ascii_text if is_ascii else layout.wide_text
    encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width]
    text = memory.read(address + start, min(length, longest) * width)
    return text.decode(encoding, errors="replace")


class CodeObjects:
    """A freed code object's address is soon reused, so a later look must ask `is_unchanged`."""

    def __init__(self, memory: Memory, layout: CodeLayout) -> None:
        self._memory = memory
        self._layout = layout
        self._headers: dict[int, bytes] = {}
        self._strings: dict[int, str] = {}

    def file(self, code: int) -> str:
        return self._string(self._field(code, self._layout.filename))

    def function(self, code: int) -> str:
        return self._string(self._field(code, self._layout.name))

    def line(self, code: int, offset: int) -> int:
        """That of the instruction at byte `offset`."""
        release = self._layout.release
        table_at = self._field(code, self._layout.line_table) + release.shift
        length = word(self._memory, table_at + 16)
        if length > _LONGEST_TABLE:
            raise BadRead(f"a line table of {length} bytes")
        first_line = self._field(code, self._layout.first_line, "<i")
        return line_at(release.minor, self._memory.read(table_at + 32, length), first_line, offset)

    def is_unchanged(self, code: int) -> bool:
        layout, before = self._layout, self._headers[code]
        now = self._memory.read(code, len(before))
        first_line = slice(layout.first_line, layout.first_line + 4)
        return now[layout.filename :] == before[layout.filename :] and (
            now[first_line] == before[first_line]
        )

    def _field(self, code: int, offset: int, form: str = "<Q") -> int:
        if code not in self._headers:
            self._headers[code] = self._memory.read(code, self._layout.line_table + 8)
        return int(struct.unpack_from(form, self._headers[code], offset)[0])

    def _string(self, address: int) -> str:
        if address not in self._strings:
            text = read_string(self._memory, self._layout, address, _LONGEST_NAME + 1)
            if len(text) > _LONGEST_NAME:
                raise BadRead("too long for a name")
            self._strings[address] = text
        return self._strings[address]


@lru_cache(maxsize=512)
def line_at(minor: int, table: bytes, first_line: int, offset: int) -> int:
    """The line of the instruction at byte `offset`."""
    line, end = first_line, 0
    if minor <= 9:
        for length, change in struct.iter_unpack("Bb", table[: len(table) // 2 * 2]):
            end += length
            if end > offset:
                break
            line += change
        return int(line)
    ranges = _ranges_310(table) if minor == 10 else _ranges_311(table)
    for length, change in ranges:
        line += change
        end += length
        if end > offset:
            break
    return line


def _ranges_310(table: bytes) -> Iterator[tuple[int, int]]:
    for length, change in struct.iter_unpack("Bb", table[: len(table) // 2 * 2]):
        yield length, 0 if change == -128 else change


def _ranges_311(table: bytes) -> Iterator[tuple[int, int]]:
    # Only an entry's first byte has its top bit set, so columns can be skipped unread.
    for at, head in enumerate(table):
        if head < 0x80:
            continue
        form, change = head >> 3 & 15, 0
        if form in (13, 14):
            value = 0
            for index, byte in enumerate(table[at + 1 : at + 6]):
                value |= (byte & 63) << 6 * index
                if not byte & 64:
                    break
            change = -(value >> 1) if value & 1 else value >> 1
        elif form in (11, 12):
            change = form - 10
        yield 2 * ((head & 7) + 1), change
