"""A library's symbols: local ones from the file, exported ones from the loaded image.

The symbol tables run to tens of megabytes, which a general ELF library takes seconds to parse.
"""

import contextlib
import os
import struct
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from gputop_dist.probes.memory.reading import BadRead, Memory, c_string, word

VARIABLES, FUNCTIONS = (b".bss", b".data"), (b".text",)
"""The sections that they lie in."""

_MAGIC = b"\x7fELF\x02\x01"
_SYMBOL = struct.Struct("<I2xHQ8x")
_SECTION = struct.Struct("<II16xQQI20x")
_SEGMENT = struct.Struct("<I4xQQ8xQQ8x")
_SECTION_AT, _VALUE_AT = 6, 8
_TO_TYPE, _FUNCTION = 4, 2
_SYMTAB_SECTION, _DYNSYM_SECTION = 2, 11
_LOAD_SEGMENT, _DYNAMIC_SEGMENT, _UNWIND_SEGMENT = 1, 2, 0x6474E550
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_CHUNK = _SYMBOL.size << 12
_NAMES_AT_ONCE = 1 << 14
_LARGEST_TABLE = 1 << 30
_LONGEST_NAME, _LONGEST_FUNCTION = 256, 1000


class _Symbol(Struct):
    name: int
    section: int
    value: int


class _Section(Struct):
    name: int
    kind: int
    offset: int
    size: int
    link: int


def local_symbols(
    fd: int, names: Collection[bytes], sections: Collection[bytes]
) -> dict[bytes, int] | None:
    """Offsets from the load address of those `names` that lie there. None if there is no table.

    Only the names of those sections' symbols are read: for torch's variables, a tenth of all.
    """
    tables = _tables(fd, _SYMTAB_SECTION)
    if tables is None:
        return None
    (symbols, strings), found = tables, dict[bytes, int]()
    wanted = tuple(name + b"\0" for name in names)
    numbers = _section_numbers(fd, sections)
    # Symbols are picked by the low byte of their section's number, as to unpack them all is slow.
    is_picked = bytes(any(byte == number & 0xFF for number in numbers) for byte in range(256))
    text, start, end = b"", 0, 0
    for chunk in _chunks(fd, symbols):
        picked, index = chunk[_SECTION_AT :: _SYMBOL.size].translate(is_picked), -1
        name_offsets = memoryview(chunk).cast("I")[:: _SYMBOL.size // 4]
        while (index := picked.find(1, index + 1)) >= 0:
            name_at = name_offsets[index]
            if not start <= name_at < end:
                start, end = name_at, name_at + _NAMES_AT_ONCE
                text = os.pread(fd, _NAMES_AT_ONCE + _LONGEST_NAME, strings.offset + start)
            if text.startswith(wanted, name_at - start):
                symbol = _Symbol(*_SYMBOL.unpack_from(chunk, index * _SYMBOL.size))
                if symbol.section in numbers:
                    found.setdefault(text[name_at - start :].partition(b"\0")[0], symbol.value)
    start = _first_address_in(fd)
    return {name: value - start for name, value in found.items()}


def function_names(fd: int, starts: Collection[int]) -> dict[int, bytes]:
    """Of those that have one. A stripped file still names what it exports."""
    tables = _tables(fd, _SYMTAB_SECTION) or _tables(fd, _DYNSYM_SECTION)
    if tables is None:
        return {}
    (symbols, strings), found = tables, dict[int, bytes]()
    for chunk in _chunks(fd, symbols):
        for start in set(starts).difference(found):
            symbol = _function_at(chunk, start)
            if symbol and symbol.name:
                name = os.pread(fd, _LONGEST_FUNCTION, strings.offset + symbol.name)
                found[start] = name.partition(b"\0")[0]
        if len(found) == len(starts):
            break
    return found


def _sections(fd: int) -> list[_Section]:
    header = os.pread(fd, 64, 0)
    if len(header) < 64 or not header.startswith(_MAGIC):
        return []
    table_at, count = struct.unpack_from("<Q12xH", header, 40)
    if table_at + count * _SECTION.size > os.fstat(fd).st_size:
        return []
    table = os.pread(fd, count * _SECTION.size, table_at)
    return [_Section(*fields) for fields in _SECTION.iter_unpack(table)]


def _is_in_file(fd: int, table: _Section) -> bool:
    return table.size <= _LARGEST_TABLE and table.offset + table.size <= os.fstat(fd).st_size


def _section_numbers(fd: int, names: Collection[bytes]) -> list[int]:
    sections, names_at = _sections(fd), int.from_bytes(os.pread(fd, 2, 62), "little")
    if names_at >= len(sections) or not _is_in_file(fd, table := sections[names_at]):
        return []
    text = os.pread(fd, min(table.size, _CHUNK), table.offset)
    wanted = tuple(name + b"\0" for name in names)
    return [at for at, section in enumerate(sections) if text.startswith(wanted, section.name)]


def _tables(fd: int, kind: int) -> tuple[_Section, _Section] | None:
    """The symbols, and their names."""
    sections = _sections(fd)
    symbols = next((section for section in sections if section.kind == kind), None)
    if symbols is None or symbols.link >= len(sections):
        return None
    strings = sections[symbols.link]
    return (symbols, strings) if _is_in_file(fd, symbols) and _is_in_file(fd, strings) else None


def _function_at(chunk: bytes, value: int) -> _Symbol | None:
    """On aarch64, a symbol with no type and the name `$x` marks where code begins."""
    field = struct.pack("<Q", value)
    at = chunk.find(field)
    while at >= 0 and not (
        at % _SYMBOL.size == _VALUE_AT and chunk[at - _TO_TYPE] & 15 == _FUNCTION
    ):
        at = chunk.find(field, at + 1)
    return _Symbol(*_SYMBOL.unpack_from(chunk, at - _VALUE_AT)) if at >= 0 else None


def _chunks(fd: int, table: _Section) -> Iterator[bytes]:
    """Of whole symbols."""
    for offset in range(0, table.size, _CHUNK):
        chunk = os.pread(fd, min(_CHUNK, table.size - offset), table.offset + offset)
        yield chunk[: len(chunk) - len(chunk) % _SYMBOL.size]


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    file_size: int
    memory_size: int


def _segment_table(memory: Memory, base: int) -> bytes:
    header = memory.read(base, 64)
    (table_at,) = struct.unpack_from("<Q", header, 32)
    (count,) = struct.unpack_from("<H", header, 56)
    if not header.startswith(_MAGIC) or count > 64:
        raise BadRead("not a 64-bit ELF image")
    return memory.read(base + table_at, count * _SEGMENT.size)


@lru_cache(maxsize=64)
def _as_linked(table: bytes) -> tuple[_Segment, ...]:
    """Every rank has the same few libraries."""
    return tuple(map(_Segment._make, _SEGMENT.iter_unpack(table)))


def _first_address(segments: tuple[_Segment, ...]) -> int:
    """Where the file's first byte was linked. That is 0 in most libraries, but not in all."""
    return next((s.address - s.offset for s in segments if s.kind == _LOAD_SEGMENT), 0)


def _segments(memory: Memory, base: int, kind: int) -> list[_Segment]:
    """Return those of one kind, at the addresses that they were loaded at."""
    segments = _as_linked(_segment_table(memory, base))
    shift = base - _first_address(segments)
    return [own._replace(address=own.address + shift) for own in segments if own.kind == kind]


def load_shift(memory: Memory, base: int) -> int:
    """Return what the loader added to the file's addresses."""
    return base - _first_address(_as_linked(_segment_table(memory, base)))


def _first_address_in(fd: int) -> int:
    """The table of segments may lie anywhere, as the optimizer BOLT moves it far back."""
    with contextlib.suppress(BadRead, struct.error):
        return _first_address(_as_linked(_segment_table(_File(fd), 0)))
    return 0


class _File(NamedTuple):
    fd: int

    def read(self, address: int, size: int) -> bytes:
        is_inside = address + size <= os.fstat(self.fd).st_size
        return os.pread(self.fd, size, address) if is_inside else b""


def unwind_index(memory: Memory, base: int) -> int | None:
    """The address of a loaded library's .eh_frame_hdr."""
    return next((s.address for s in _segments(memory, base, _UNWIND_SEGMENT)), None)


def bss(memory: Memory, base: int) -> tuple[int, int]:
    """The address and size of a loaded library's zero-initialised variables."""
    for segment in _segments(memory, base, _LOAD_SEGMENT):
        if segment.memory_size > segment.file_size:
            start = (segment.address + segment.file_size) // 8 * 8
            return start, (segment.address + segment.memory_size - start) // 8 * 8
    raise BadRead("no .bss")


def exported(memory: Memory, base: int, name: bytes) -> int | None:
    """An exported symbol's address. This works when the file is stripped, replaced or deleted."""
    dynamic = next(iter(_segments(memory, base, _DYNAMIC_SEGMENT)), None)
    if dynamic is None:
        return None
    entries = memory.read(dynamic.address, min(dynamic.memory_size, 4096) // 16 * 16)
    tags: dict[int, int] = dict(struct.iter_unpack("<QQ", entries))
    if not {_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH} <= tags.keys():
        return None
    # glibc relocates these in place; other loaders leave them relative.
    strings, symbols, table = (
        tags[tag] + (load_shift(memory, base) if tags[tag] < base else 0)
        for tag in (_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH)
    )
    wanted = 5381
    for byte in name:
        wanted = (wanted * 33 + byte) & 0xFFFFFFFF
    bucket_count, first_hashed, bloom_words = struct.unpack("<III", memory.read(table, 12))
    buckets = table + 16 + 8 * bloom_words
    first = word(memory, buckets + 4 * (wanted % max(1, bucket_count))) & 0xFFFFFFFF
    for index in range(first, first + 1024 if first else 0):
        hashed = word(memory, buckets + 4 * (bucket_count + index - first_hashed)) & 0xFFFFFFFF
        if hashed | 1 == wanted | 1:
            entry = memory.read(symbols + index * _SYMBOL.size, _SYMBOL.size)
            symbol = _Symbol(*_SYMBOL.unpack(entry))
            if symbol.section and c_string(memory, strings + symbol.name, _LONGEST_NAME) == name:
                return load_shift(memory, base) + symbol.value
        if hashed & 1:
            break
    return None
