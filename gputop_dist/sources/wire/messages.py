"""Unpacks a node's message, and builds the rows that it adds to a table.

Every cell is checked against its field's type, and an index can only point into its own field's
table. So whatever a node sends, the rows have the types that `model` declares.
"""

import zlib
from collections.abc import Callable, Sequence
from itertools import accumulate
from types import GenericAlias
from typing import Any, cast

import msgspec

from gputop_dist.sources.damage import LARGEST_MESSAGE
from gputop_dist.sources.wire.tables import TABLES, Column, Table

Rows = list[tuple[Any, ...]]
"""The values that each table holds. The garbage collector passes over tuples of such values."""
Cells = list[tuple[Any, ...]]
"""New rows, as they are sent."""
Changes = tuple[bytes, Cells]
"""A flag for each row of one table, set if that row stays, and then its new rows."""
_Builder = Callable[[Rows, Cells], list[Any]]


def _cell_type(column: Column) -> object:
    one = column.hint if column.table is None else int | None if column.is_optional else int
    return GenericAlias(list, one) if column.is_many else one


def _changes_type(table: Table) -> object:
    row = GenericAlias(tuple, tuple(map(_cell_type, table.columns)))
    return GenericAlias(tuple, (bytes, GenericAlias(list, row))) | None


def _value_in(column: Column, cell: str) -> str:
    if column.table is None:
        return cell
    value = f"rows[{column.table}][{cell}]"
    return f"(None if {cell} is None else {value})" if column.is_optional else value


def _row_in(table: Table, cells: list[str]) -> str:
    first = table.columns[0]
    if table.make is dict:
        key, value = map(_value_in, table.columns, ("key", "value"))
        return f"{{{key}: {value} for key, value in zip({', '.join(cells)})}}"
    if first.is_many:
        items = f"accumulate({cells[0]})" if table.is_by_differences else cells[0]
        return f"tuple([{_value_in(first, 'item')} for item in {items}])"
    values = ", ".join(map(_value_in, table.columns, cells))
    return f"({values},)" if table.make is tuple else f"make({values})" if table.make else values


def _builder(table: Table) -> _Builder:
    """Compile the loop over a table's new rows, as `dataclasses` compiles an `__init__`.

    A large job has a million rows a sample, too many to look at each one's columns in turn. The
    source is made of `TABLES` alone, and of nothing that a node has sent.
    """
    cells = [f"cell{at}" for at in range(len(table.columns))]
    source = f"lambda rows, sent: [{_row_in(table, cells)} for {', '.join(cells)}, in sent]"
    return cast(_Builder, eval(source, {"make": table.make, "accumulate": accumulate}))


_ALL_CHANGES = GenericAlias(tuple, tuple(map(_changes_type, TABLES)))
_MESSAGES = msgspec.msgpack.Decoder(GenericAlias(tuple, (bool, _ALL_CHANGES)))
_BUILDERS = list(map(_builder, TABLES))


def unpacked(data: bytes) -> tuple[bool, Sequence[Changes]]:
    """Return whether the message is brief, and each table's changes, or None if it has none."""
    unpacker = zlib.decompressobj()
    packed = unpacker.decompress(data, LARGEST_MESSAGE)
    # zlib checks its sum only at the end.
    if not unpacker.eof:
        raise ValueError("a message that is cut short, or absurdly large")
    return cast(tuple[bool, Sequence[Changes]], _MESSAGES.decode(packed))


def new_rows(rows: Rows, number: int, changes: Changes) -> list[Any]:
    """The tables before this one have to be up to date already."""
    kept, sent = changes
    if len(kept) != len(rows[number]):
        raise ValueError("changes to what was never sent")
    return _BUILDERS[number](rows, sent)
