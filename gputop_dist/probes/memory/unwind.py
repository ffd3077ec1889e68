"""The native frames of a sleeping thread, from its stack pointer and program counter alone."""

import bisect
import contextlib
import io
import itertools
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.libraries import Library, libraries_in
from gputop_dist.probes.memory.reading import BadRead, Memory, word, words

_CODE_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ..x. \S+ (\S+) (\d+) +/", re.MULTILINE)
# DWARF's numbers for the registers of x86-64.
_FRAME_POINTER, _STACK_POINTER, _RETURN_ADDRESS = 6, 7, 16
# On aarch64 the upper bits of a saved return address may hold its signature.
_ADDRESS_BITS = (1 << 48) - 1
# `bl` and `blr`, each as a mask and what it leaves.
_CALLS = (0xFC000000, 0x94000000), (0xFEFFF000, 0xD63F0000)
# Version 1, with a table of pairs of 32-bit offsets from the index itself.
_INDEX_HEAD = b"\x01\x1b\x03\x3b"
_GNU_ARGS_SIZE = 0x2E
_LONGEST_ENTRY = 1 << 20
_DEEPEST = 64
_SEARCHED_WORDS = 64


class NativeFrame(NamedTuple):
    library: Library
    function: int
    """Where it starts, as the library's file has it."""


class _Rule(NamedTuple):
    """How to get from one address in a function to its caller."""

    function: int
    register: int
    offset: int
    saved_frame_pointer: int | None


_rules: dict[tuple[object, int], _Rule | None] = {}
"""By library and offset, so all ranks share them."""


class Unwinder:
    def __init__(self, memory: Memory, maps: bytes) -> None:
        self._memory = memory
        self._code: list[tuple[int, int, Library]] = []
        libraries = list(libraries_in(maps, b" /"))
        bases = [library.base for library in libraries]
        for start, end, device, inode in _CODE_MAPPING.findall(maps):
            library = libraries[bisect.bisect_right(bases, int(start, 16)) - 1]
            if library.identity == (device.decode(), int(inode)):
                self._code.append((int(start, 16), int(end, 16), library))

    def frames(self, stack: int, counter: int) -> Iterator[NativeFrame]:
        """The innermost first, for as far as they can be followed."""
        callers = self._by_records if ARCHITECTURE.keeps_frame_records else self._by_rules
        with contextlib.suppress(BadRead):
            for address in itertools.islice(callers(stack, counter), _DEEPEST):
                # It is the address after the call, which may be in the next function.
                library, rule = self._library(address - 1), self._rule(address - 1)
                if library is None or rule is None:
                    return
                yield NativeFrame(library, rule.function)

    def _by_rules(self, stack: int, counter: int) -> Iterator[int]:
        frame_pointer = None
        while rule := self._rule(counter - 1):
            yield counter
            if rule.register == _FRAME_POINTER:
                frame_pointer = frame_pointer or self._searched_frame_pointer(stack)
            base = {_STACK_POINTER: stack, _FRAME_POINTER: frame_pointer}.get(rule.register)
            if base is None or base + rule.offset <= stack:
                return
            stack = base + rule.offset
            if rule.saved_frame_pointer is not None:
                frame_pointer = word(self._memory, stack + rule.saved_frame_pointer)
            counter = word(self._memory, stack - 8)

    def _by_records(self, stack: int, counter: int) -> Iterator[int]:
        """A function that calls no other keeps its caller in a register, so that is missed."""
        yield counter
        record = self._searched_frame_pointer(stack)
        while record:
            outer, returns_to = words(self._memory, record, 2)
            yield returns_to & _ADDRESS_BITS
            record = outer if outer > record else None

    def _searched_frame_pointer(self, stack: int) -> int | None:
        """The kernel does not show it. It points at the one before, and a return address."""
        found = words(self._memory, stack, _SEARCHED_WORDS + 1)
        for index in range(_SEARCHED_WORDS):
            at, (saved, caller) = stack + 8 * index, found[index : index + 2]
            if at < saved < at + (1 << 23) and self._is_record(at, caller & _ADDRESS_BITS):
                return at
        return None

    def _is_record(self, at: int, caller: int) -> bool:
        if self._library(caller) is None:
            return False
        if not ARCHITECTURE.keeps_frame_records:
            return at % 16 == 0
        before = word(self._memory, caller - 4) & 0xFFFFFFFF
        return any(before & mask == call for mask, call in _CALLS)

    def _library(self, address: int) -> Library | None:
        at = bisect.bisect_right(self._code, address, key=lambda mapping: mapping[0]) - 1
        return self._code[at][2] if at >= 0 and address < self._code[at][1] else None

    def _rule(self, address: int) -> _Rule | None:
        library = self._library(address)
        if library is None:
            return None
        key = library.identity, address - library.base
        if key not in _rules:
            _rules[key] = _read_rule(self._memory, library.base, address)
        return _rules[key]


def _read_rule(memory: Memory, base: int, address: int) -> _Rule | None:
    index = elf.unwind_index(memory, base)
    if index is None or memory.read(index, 4) != _INDEX_HEAD:
        return None

    def row(number: int) -> tuple[int, int]:
        start, entry = struct.unpack("<ii", memory.read(index + 12 + 8 * number, 8))
        return index + start, index + entry

    count = word(memory, index + 8) & 0xFFFFFFFF
    number = bisect.bisect_right(range(count), address, key=lambda at: row(at)[0]) - 1
    if number < 0:
        return None
    start, entry = row(number)
    own = _entry_at(memory, entry)
    function = start - elf.load_shift(memory, base)
    if ARCHITECTURE.keeps_frame_records:  # Then the table only says which function this is.
        is_inside = address - start < int.from_bytes(own[12:16], "little")
        return _Rule(function, _RETURN_ADDRESS, 0, None) if is_inside else None
    common = _entry_at(memory, entry + 4 - int.from_bytes(own[4:8], "little"))
    # The two alone, as a section of their own: a library's whole one takes minutes to parse.
    section = common + own[:4] + struct.pack("<I", len(common) + 4) + own[8:]
    return _decoded(section, function, address - start)


def _entry_at(memory: Memory, address: int) -> bytes:
    length = word(memory, address) & 0xFFFFFFFF
    if not 4 <= length <= _LONGEST_ENTRY:
        raise BadRead("not an entry of .eh_frame")
    return memory.read(address, 4 + length)


def _decoded(section: bytes, function: int, offset: int) -> _Rule | None:
    # Its import takes as long as a whole sample, and most runs never get here.
    from elftools.dwarf.callframe import CallFrameInfo
    from elftools.dwarf.structs import DWARFStructs

    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    try:
        entry: Any = CallFrameInfo(
            io.BytesIO(section), len(section), 0, structs, True
        ).get_entries()[1]
        # pyelftools 0.33 parses this one, and then fails on it. It says nothing of the caller.
        entry.instructions = [i for i in entry.instructions if i.opcode != _GNU_ARGS_SIZE]
        first, size = entry["initial_location"], entry["address_range"]
        row = [row for row in entry.get_decoded().table if row["pc"] - first <= offset][-1]
    except MemoryError:
        raise
    except Exception:  # It has no one type of error for a table that is damaged.
        return None
    if offset >= size:
        return None
    saved, returns = row.get(_FRAME_POINTER), row.get(_RETURN_ADDRESS)
    if row["cfa"].expr or returns is None or returns.type != "OFFSET":
        return _Rule(function, _RETURN_ADDRESS, 0, None)  # The last that can be followed.
    saved_at = saved.arg if saved is not None and saved.type == "OFFSET" else None
    return _Rule(function, row["cfa"].reg, row["cfa"].offset, saved_at)
