"""Unpacks a node's message, and builds the rows that it adds to a table.

Every cell is checked against its field's type, and an index can only point into its own field's
table. So whatever a node sends, the rows have the types that `model` declares.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, islice, repeat
from types import GenericAlias
from typing import Any, cast

import msgspec

from gputop_dist.sources.damage import LARGEST_MESSAGE
from gputop_dist.sources.wire.tables import TABLES, Column, Table

Rows = list[list[Any]]
"""The values that each table holds."""
Changes = tuple[Any, ...]
"""A flag for each row of one table, set if that row stays, and then the new rows' columns."""
RowAt = Callable[[int], object]
_Lookup = Callable[[RowAt, Any], Iterable[object]]


def _optional(row_at: RowAt, indices: list[int | None]) -> Iterable[object]:
    return [None if index is None else row_at(index) for index in indices]


def _by_differences(row_at: RowAt, differences: list[int]) -> Iterable[object]:
    return map(row_at, accumulate(differences))


def _many(lookup: _Lookup | None, row_at: RowAt, sent: Changes) -> Iterable[object]:
    lengths, values = sent
    return map(islice, repeat(iter(lookup(row_at, values) if lookup else values)), lengths)


def _lookup(column: Column) -> _Lookup | None:
    """Return the function that turns such a column into its cells, if it needs one."""
    lookup: _Lookup | None = None
    if column.is_optional:
        lookup = _optional
    elif column.table is not None:
        lookup = _by_differences if column.is_by_differences else map
    return partial(_many, lookup) if column.is_many else lookup


def _column_type(column: Column) -> object:
    cell = column.hint if column.table is None else int | None if column.is_optional else int
    values = GenericAlias(list, cell)
    return GenericAlias(tuple, (list[int], values)) if column.is_many else values


def _changes_type(table: Table) -> object:
    return GenericAlias(tuple, (bytes, *map(_column_type, table.columns))) | None


_ALL_CHANGES = GenericAlias(tuple, tuple(map(_changes_type, TABLES)))
_MESSAGES = msgspec.msgpack.Decoder(GenericAlias(tuple, (bool, _ALL_CHANGES)))
_LOOKUPS = [
    [(at, c.table or 0, lookup) for at, c in enumerate(table.columns) if (lookup := _lookup(c))]
    for table in TABLES
]


def unpacked(data: bytes) -> tuple[bool, Sequence[Changes]]:
    """Return whether the message is brief, and each table's changes, or None if it has none."""
    unpacker = zlib.decompressobj()
    packed = unpacker.decompress(data, LARGEST_MESSAGE)
    # zlib checks its sum only at the end.
    if not unpacker.eof:
        raise ValueError("a message that is cut short, or absurdly large")
    return cast(tuple[bool, Sequence[Changes]], _MESSAGES.decode(packed))


def new_rows(rows: Rows, number: int, changes: Changes) -> Iterable[Any]:
    """The tables before this one have to be up to date already."""
    kept, *columns = changes
    if len(kept) != len(rows[number]):
        raise ValueError("changes to what was never sent")
    for at, other, lookup in _LOOKUPS[number]:
        columns[at] = lookup(rows[other].__getitem__, columns[at])
    return TABLES[number].values_of(*columns)
