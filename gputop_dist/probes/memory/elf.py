"""A library's symbols: local ones from the file, exported ones from the loaded image.

The symbol tables run to tens of megabytes, which a general ELF library takes seconds to parse.
"""

import os
import struct
from collections.abc import Collection, Iterator

from msgspec import Struct

from gputop_dist.probes.memory.reading import BadRead, Memory, c_string, word

_MAGIC = b"\x7fELF\x02\x01"
_SYMBOL = struct.Struct("<I2xHQ8x")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SEGMENT = struct.Struct("<I12xQ8xQQ8x")
_VALUE_AT = 8
_SYMTAB_SECTION, _DYNSYM_SECTION = 2, 11
_LOAD_SEGMENT, _DYNAMIC_SEGMENT, _UNWIND_SEGMENT = 1, 2, 0x6474E550
_FIXED_PROGRAM = 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_CHUNK = _SYMBOL.size << 15
_LARGEST_TABLE = 1 << 30
_LONGEST_NAME, _LONGEST_FUNCTION = 256, 1000


class _Symbol(Struct):
    name: int
    section: int
    value: int


class _Section(Struct):
    kind: int
    offset: int
    size: int
    link: int


def local_symbols(fd: int, names: Collection[bytes]) -> dict[bytes, int] | None:
    """Offsets from the load address of those `names` that exist. None if there is no table."""
    tables = _tables(fd, _SYMTAB_SECTION)
    if tables is None:
        return None
    symbols, strings = tables
    name_offsets = _find_names(fd, strings.offset, strings.size, names)
    return _find_values(fd, symbols.offset, symbols.size, name_offsets)


def function_names(fd: int, starts: Collection[int]) -> dict[int, bytes]:
    """Of those that have one. A stripped file still names what it exports."""
    tables = _tables(fd, _SYMTAB_SECTION) or _tables(fd, _DYNSYM_SECTION)
    if tables is None:
        return {}
    (symbols, strings), found = tables, dict[int, bytes]()
    for _, chunk in _chunks(fd, symbols.offset, symbols.size, 0):
        for start in set(starts).difference(found):
            symbol = _symbol_with(chunk, struct.pack("<Q", start), _VALUE_AT)
            if symbol and symbol.name:
                name = os.pread(fd, _LONGEST_FUNCTION, strings.offset + symbol.name)
                found[start] = name.partition(b"\0")[0]
        if len(found) == len(starts):
            break
    return found


def _tables(fd: int, kind: int) -> tuple[_Section, _Section] | None:
    """The symbols, and their names."""
    header = os.pread(fd, 64, 0)
    if len(header) < 64 or not header.startswith(_MAGIC):
        return None
    (table_at,) = struct.unpack_from("<Q", header, 40)
    (count,) = struct.unpack_from("<H", header, 60)
    file_size = os.fstat(fd).st_size
    if table_at + count * _SECTION.size > file_size:
        return None
    table = os.pread(fd, count * _SECTION.size, table_at)
    sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
    symbols = next((section for section in sections if section.kind == kind), None)
    if symbols is None or symbols.link >= len(sections):
        return None
    strings = sections[symbols.link]
    if any(t.offset + t.size > file_size or t.size > _LARGEST_TABLE for t in (symbols, strings)):
        return None
    return symbols, strings


def _symbol_with(chunk: bytes, field: bytes, offset: int) -> _Symbol | None:
    at = chunk.find(field)
    while at >= 0 and at % _SYMBOL.size != offset:
        at = chunk.find(field, at + 1)
    is_whole = 0 <= at - offset <= len(chunk) - _SYMBOL.size
    return _Symbol(*_SYMBOL.unpack_from(chunk, at - offset)) if is_whole else None


def _chunks(fd: int, start: int, size: int, overlap: int) -> Iterator[tuple[int, bytes]]:
    for offset in range(0, size, _CHUNK):
        yield offset, os.pread(fd, min(_CHUNK + overlap, size - offset), start + offset)


def _find_names(fd: int, start: int, size: int, names: Collection[bytes]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for offset, chunk in _chunks(fd, start, size, _LONGEST_NAME):
        for name in set(names).difference(found.values()):
            at = chunk.find(name + b"\0")
            if at >= 0:
                found[offset + at] = name
        if len(set(found.values())) == len(names):
            break
    return found


def _find_values(fd: int, start: int, size: int, names: dict[int, bytes]) -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for _, chunk in _chunks(fd, start, size, 0):
        for name_offset, name in names.items():
            if symbol := _symbol_with(chunk, struct.pack("<I", name_offset), 0):
                found[name] = symbol.value
        if len(found) == len(names):
            break
    return found


class _Segment(Struct):
    kind: int
    address: int
    file_size: int
    memory_size: int


def _segments(memory: Memory, base: int) -> list[_Segment]:
    header = memory.read(base, 64)
    (table_at,) = struct.unpack_from("<Q", header, 32)
    (count,) = struct.unpack_from("<H", header, 56)
    if not header.startswith(_MAGIC) or count > 64:
        raise BadRead("not a 64-bit ELF image")
    table = _SEGMENT.iter_unpack(memory.read(base + table_at, count * _SEGMENT.size))
    shift = load_shift(memory, base)
    return [_Segment(kind, shift + offset, *sizes) for kind, offset, *sizes in table]


def load_shift(memory: Memory, base: int) -> int:
    """What the loader added to the file's addresses: nothing, in a program with fixed ones."""
    return 0 if memory.read(base + 16, 1)[0] == _FIXED_PROGRAM else base


def unwind_index(memory: Memory, base: int) -> int | None:
    """The address of a loaded library's .eh_frame_hdr."""
    return next((s.address for s in _segments(memory, base) if s.kind == _UNWIND_SEGMENT), None)


def bss(memory: Memory, base: int) -> tuple[int, int]:
    """The address and size of a loaded library's zero-initialised variables."""
    for segment in _segments(memory, base):
        if segment.kind == _LOAD_SEGMENT and segment.memory_size > segment.file_size:
            start = (segment.address + segment.file_size) // 8 * 8
            return start, (segment.address + segment.memory_size - start) // 8 * 8
    raise BadRead("no .bss")


def exported(memory: Memory, base: int, name: bytes) -> int | None:
    """An exported symbol's address. This works when the file is stripped, replaced or deleted."""
    dynamic = next((s for s in _segments(memory, base) if s.kind == _DYNAMIC_SEGMENT), None)
    if dynamic is None:
        return None
    entries = memory.read(dynamic.address, min(dynamic.memory_size, 4096) // 16 * 16)
    tags: dict[int, int] = dict(struct.iter_unpack("<QQ", entries))
    if not {_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH} <= tags.keys():
        return None
    # glibc relocates these in place; other loaders leave them relative.
    strings, symbols, table = (
        tags[tag] + (base if tags[tag] < base else 0)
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
