"""Python objects in another process's memory: their types, numbers, items and attributes."""

import struct
from typing import Any, NamedTuple

from gputop_dist.probes.cpython.code import read_string
from gputop_dist.probes.cpython.layouts import Layout
from gputop_dist.probes.memory.reading import BadRead, Memory, c_string, is_pointer, word, words

Number = bool | int | float

# PyTypeObject and its flags (Include/object.h), the same in every release.
_TYPE = struct.Struct("<8xQ8xQQ128xQ80xQ24xq")
_FLOAT, _INTEGER = struct.Struct("<16xd"), struct.Struct("<16xqII")
_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE, _IS_TYPE = 1 << 2, 1 << 4, 1 << 9, 1 << 31
_SIZED = {"list": 16, "tuple": 16, "dict": 16, "collections.deque": 16, "set": 24, "frozenset": 24}
_SIZED |= {"range": 40}
_MOST_ENTRIES = 4096
_DEEPEST_LINEAGE = 32
_DIGIT_BITS = 30


class Type(NamedTuple):
    lineage: tuple[str, ...]
    """Its name, then those of its bases, without `object`."""
    address: int
    flags: int
    size: int
    dict_offset: int

    @property
    def name(self) -> str:
        return self.lineage[0] if self.lineage else "object"

    @property
    def is_defined_in_python(self) -> bool:
        return bool(self.flags & _HEAP_TYPE)


class Objects:
    """It keeps types and names by their addresses, and so must not itself be kept for long."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.memory = memory
        self.layout = layout
        self._shift = layout.code.release.shift
        self._types: dict[int, Type] = {}
        self._names: dict[int, str] = {}

    def field(self, address: int, offset: int) -> int:
        """Read a word of an object. The offset is the one that it has in a build with the GIL."""
        return word(self.memory, address + self._shift + offset)

    def fields(self, address: int, offset: int, count: int) -> tuple[int, ...]:
        return words(self.memory, address + self._shift + offset, count)

    def unpacked(self, address: int, form: struct.Struct) -> tuple[Any, ...]:
        return form.unpack(self.memory.read(address + self._shift, form.size))

    def type_of(self, address: int) -> Type:
        if not is_pointer(address):
            raise BadRead("not an object")
        return self.type_at(self.field(address, 8))

    def type_at(self, address: int, depth: int = 0) -> Type:
        if address not in self._types:
            meta, name, size, flags, base, dict_offset = self.unpacked(address, _TYPE)
            if depth > _DEEPEST_LINEAGE or not self.field(meta, 168) & _IS_TYPE:
                raise BadRead("not a type")
            lineage: tuple[str, ...] = ()
            if base:
                own = c_string(self.memory, name).decode(errors="replace")
                lineage = own, *self.type_at(base, depth + 1).lineage
            self._types[address] = Type(lineage, address, flags, size, dict_offset)
        return self._types[address]

    def text(self, address: int, longest: int) -> str | None:
        """The start of a string."""
        if self.type_of(address).name != "str":
            return None
        return read_string(self.memory, self.layout.code, address, longest)

    def name(self, address: int) -> str:
        """A string that code holds, or the key of a variable. Nothing for any other key."""
        if address not in self._names:
            self._names[address] = self.text(address, 200) or ""
        return self._names[address]

    def number(self, address: int, kind: Type | None = None) -> Number | None:
        """None also for an integer of over 60 bits, which is no count."""
        lineage = (kind or self.type_of(address)).lineage
        if "float" in lineage:
            return float(self.unpacked(address, _FLOAT)[0])
        if "int" not in lineage:
            return None
        size, low, high = self.unpacked(address, _INTEGER)
        if self.layout.minor >= 12:
            size = (size >> 3) * (1 - (size & 3))
        if abs(size) > 2:
            return None
        value: int = (0, low, low | high << _DIGIT_BITS)[abs(size)] * (-1 if size < 0 else 1)
        return bool(value) if "bool" in lineage else value

    def length(self, address: int, kind: Type) -> int | None:
        base = kind.lineage[-1] if kind.lineage else ""
        if base not in _SIZED:
            return None
        length = self.field(address, _SIZED[base])
        found = self.number(length) if base == "range" else length
        return int(found) if found is not None and found < 1 << 48 else None

    def range_iterator(self, address: int) -> tuple[int, ...]:
        """Its index, start, step and length (Objects/rangeobject.c)."""
        if self.layout.minor >= 12:
            return 0, *self.fields(address, 16, 3)  # It moves its start, and has no index.
        return self.fields(address, 16, 4)

    def items(self, address: int, most: int = _MOST_ENTRIES) -> tuple[int, ...]:
        """The first of a tuple or a list."""
        start, count = self._item_array(address)
        return words(self.memory, start, min(count, most)) if count else ()

    def last_items(self, address: int, most: int) -> tuple[int, ...]:
        start, count = self._item_array(address)
        skipped = max(0, count - most)
        return words(self.memory, start + 8 * skipped, count - skipped) if count else ()

    def _item_array(self, address: int) -> tuple[int, int]:
        lineage = self.type_of(address).lineage
        if "list" in lineage:
            count, start = self.fields(address, 16, 2)
            return start, count
        count = self.field(address, 16) if "tuple" in lineage else 0
        return address + self.layout.tuple_items, count

    def bytes_of(self, address: int, longest: int) -> bytes:
        length = self.field(address, 16)
        if length > longest:
            raise BadRead(f"{length} bytes")
        return self.memory.read(address + self._shift + 32, length)

    def entries(self, address: int, most: int = _MOST_ENTRIES) -> dict[str, int]:
        """Those of a dict whose keys are strings. The last of any others has an empty key."""
        if "dict" not in self.type_of(address).lineage:
            raise BadRead("not a dict")
        keys, values = self.fields(address, 32, 2)
        return self._entries(keys, values, most)

    def _entries(self, keys: int, values: int, most: int = _MOST_ENTRIES) -> dict[str, int]:
        """Instances share their keys, and then have `values` apart (Objects/dictobject.c)."""
        head, minor = self.memory.read(keys, 40), self.layout.minor
        if minor == 10:
            slots, count = struct.unpack("<8xQ16xQ", head)
            start, width = 40 + slots * (1 if slots < 256 else 2 if slots < 65536 else 4), 3
        else:
            index_bits, kind, count = struct.unpack("<9xBB13xQ8x", head)
            start, width = 32 + (1 << min(index_bits, 48)), 2 if kind else 3
        count = min(count, most)
        if values and minor >= 13:
            count, values = min(count, self.memory.read(values, 1)[0]), values + 8
        table = words(self.memory, keys + start, count * width)
        found = words(self.memory, values, count) if values else table[width - 1 :: width]
        pairs = zip(table[width - 2 :: width], found, strict=True)
        return {self.name(key): value for key, value in pairs if key and value}

    def attributes(self, address: int) -> dict[str, int]:
        """An instance's own, or a module's."""
        kind, layout = self.type_of(address), self.layout
        if kind.flags & _IS_TYPE:
            return {}
        values = own = 0
        if layout.minor >= 11 and kind.flags & _MANAGED_DICT:
            # Without the GIL, the collector has no header between these and the object.
            values, own = words(self.memory, address + self._shift - 32, 2)
            if layout.minor == 12:
                values, own = (own + 1, 0) if own & 1 else (0, own)
            elif layout.minor >= 13:
                values = address + kind.size if kind.flags & _INLINE_VALUES and not own else 0
        elif kind.dict_offset > 0:
            own = word(self.memory, address + kind.dict_offset)
        if values and kind.flags & _HEAP_TYPE:
            return self._entries(word(self.memory, kind.address + layout.shared_keys), values)
        return self.entries(own) if own else {}
