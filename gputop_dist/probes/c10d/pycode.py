"""Turns the recorder's (code object, instruction) pairs into frames, for CPython 3.8 to 3.14."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gputop_dist.model.code import Frame, Owner, owner
from gputop_dist.model.collectives import in_c10d
from gputop_dist.probes.c10d.containers import vector_bytes
from gputop_dist.probes.c10d.layouts import TRACEBACK_FRAMES
from gputop_dist.probes.c10d.memory import BadRead, Memory, word, words

_DEEPEST_STACK = 4096
_LONGEST_NAME = 4096
_LONGEST_TABLE = 4 << 20
_PY_FRAME = struct.Struct("<Qi4x")


class CodeLayout(NamedTuple):
    first_line: int
    filename: int
    """The name follows it."""
    line_table: int
    ascii_text: int
    """Where a compact ASCII string's text starts. Other compact strings' starts later."""
    wide_text: int


def code_layout(minor: int) -> CodeLayout:
    if minor <= 10:
        return CodeLayout(40, 104, 120, 48, 72)
    if minor == 11:
        return CodeLayout(72, 112, 136, 48, 72)
    return CodeLayout(68, 112, 136, 40, 56)


class Tracebacks:
    """Resolves the tracebacks of one sample. A freed code object's address is soon reused."""

    def __init__(self, memory: Memory, minor: int) -> None:
        self._memory = memory
        self._minor = minor
        self._layout = code_layout(minor)
        self._strings: dict[int, str] = {}
        self._frames: dict[tuple[int, int], Frame] = {}

    def raw(self, traceback: int) -> tuple[tuple[int, int], ...]:
        """Code addresses and instruction offsets, innermost first."""
        if not traceback:
            return ()
        begin, end = words(self._memory, traceback + TRACEBACK_FRAMES, 2)
        data = vector_bytes(self._memory, begin, end, _PY_FRAME.size, _DEEPEST_STACK)
        return tuple(_PY_FRAME.iter_unpack(data))

    def resolve(self, raw: tuple[tuple[int, int], ...]) -> list[Frame]:
        for pair in raw:
            if pair not in self._frames:
                self._frames[pair] = self._frame(*pair)
        return [self._frames[pair] for pair in raw]

    def _frame(self, code: int, offset: int) -> Frame:
        layout = self._layout
        header = self._memory.read(code, layout.line_table + 8)
        file_at, name_at = struct.unpack_from("<QQ", header, layout.filename)
        file = self._string(file_at)
        if owner(file) is Owner.TORCH:
            # Never cited, so the line is not worth its reads.
            return Frame(file, 0, self._string(name_at) if in_c10d(file) else "")
        (first_line,) = struct.unpack_from("<i", header, layout.first_line)
        (table_at,) = struct.unpack_from("<Q", header, layout.line_table)
        length = word(self._memory, table_at + 16)
        if length > _LONGEST_TABLE:
            raise BadRead(f"a line table of {length} bytes")
        table = self._memory.read(table_at + 32, length)
        return Frame(file, line_at(self._minor, table, first_line, offset), self._string(name_at))

    def _string(self, address: int) -> str:
        if address not in self._strings:
            length, _, state = words(self._memory, address + 16, 3)
            width, compact, is_ascii = state >> 2 & 7, state >> 5 & 1, state >> 6 & 1
            if length > _LONGEST_NAME or width not in (1, 2, 4) or not compact:
                raise BadRead("not a Python string")
            start = self._layout.ascii_text if is_ascii else self._layout.wide_text
            encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width]
            text = self._memory.read(address + start, length * width)
            self._strings[address] = text.decode(encoding, errors="replace")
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
