"""On a node: turns each snapshot into the changes that bring the monitor's tables up to date."""

import zlib
from itertools import compress, repeat
from operator import sub
from typing import Any

import msgspec

from gputop_dist.model.encoding import encoded
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.sources.wire.tables import BULKY, TABLES, Column, Table

# A frame that has dropped out of sight is likely to be back within so many messages.
_COMMON_ROWS_LAST = 100


class _Row:
    __slots__ = ("cells", "index", "parts", "used_in")

    def __init__(self, cells: tuple[Any, ...], parts: list["_Row"]) -> None:
        self.cells, self.parts = cells, parts
        self.index = self.used_in = 0


class _Rows:
    """The rows of one table that the monitor holds, and those that it is about to get."""

    def __init__(self, table: Table, earlier: list["_Rows"]) -> None:
        self.table = table
        self._references = [
            (at, earlier[column.table], column.is_many)
            for at, column in enumerate(table.columns)
            if column.table is not None
        ]
        self._lists = [at for at, column in enumerate(table.columns) if column.is_many]
        self.empty()

    def empty(self) -> None:
        self._by_cells: dict[object, _Row] = {}
        self._held = 0
        # Most values are the very objects of the last snapshot. These keep them, and so their ids.
        self._seen: dict[int, tuple[_Row, object]] = {}
        self._seen_before: dict[int, tuple[_Row, object]] = {}

    def row_of(self, value: object) -> _Row:
        at = id(value)
        seen = self._seen.get(at) or self._seen_before.get(at) or (self._equal_row(value), value)
        self._seen[at] = seen
        return seen[0]

    def _equal_row(self, value: object) -> _Row:
        cells: list[Any] = list(self.table.cells_of(value))
        parts: list[_Row] = []
        for at in self._lists:
            cells[at] = tuple(cells[at])
        for at, rows, is_many in self._references:
            if is_many:
                cells[at] = tuple([None if own is None else rows.row_of(own) for own in cells[at]])
                parts += filter(None, cells[at])
            elif cells[at] is not None:
                cells[at] = rows.row_of(cells[at])
                parts.append(cells[at])
        # A variable that holds True is not one that holds 1, though Python calls them equal.
        key = (*cells, *map(type, cells))
        return self._by_cells.setdefault(key, _Row(tuple(cells), parts))

    def mark_parts(self, message: int) -> None:
        """Count as used whatever this message's rows point to."""
        for row in self._by_cells.values():
            if row.used_in == message:
                for part in row.parts:
                    part.used_in = message

    def changes(self, message: int, offset: float) -> list[object] | None:
        """Return which of the monitor's rows stay, and then the new ones."""
        self._seen, self._seen_before = {}, self._seen
        oldest = message - _COMMON_ROWS_LAST if self.table.is_common else message
        rows = list(self._by_cells.values())
        stays = bytes([row.used_in >= oldest for row in rows])
        kept, new = stays[: self._held], rows[self._held :]
        if not new and all(kept):
            return None
        self._by_cells = dict(compress(self._by_cells.items(), stays))
        self._held = len(self._by_cells)
        for index, row in enumerate(self._by_cells.values()):
            row.index = index
        return [kept, [self._sent(row, offset) for row in new]]

    def _sent(self, row: _Row, offset: float) -> list[object]:
        if self.table.is_by_differences:
            indices = [item.index for item in row.cells[0]]
            return [list(map(sub, indices, (0, *indices)))]
        return list(map(_sent_cell, self.table.columns, row.cells, repeat(offset)))


def _sent_cell(column: Column, cell: Any, offset: float) -> object:
    if column.is_many:
        return list(map(_sent_cell, repeat(column._replace(is_many=False)), cell, repeat(offset)))
    if column.table is not None:
        return cell and cell.index
    return cell and cell + offset if column.is_time else cell


class Encoder:
    """Its first message stands alone. Each later one needs all before it."""

    def __init__(self, offset: float = 0.0) -> None:
        """`offset` is added to every time."""
        self._offset, self._message = offset, 0
        self._tables: list[_Rows] = []
        for table in TABLES:
            self._tables.append(_Rows(table, self._tables))

    def encode(self, snapshot: Snapshot, is_brief: bool = False) -> bytes:
        """`is_brief` has the monitor keep the lazy values as bytes, until they are read."""
        self._message = message = self._message + 1
        self._tables[-1].row_of(snapshot).used_in = message
        for rows in reversed(self._tables):
            rows.mark_parts(message)
        changes = [rows.changes(message, self._offset) for rows in self._tables]
        for number in BULKY if is_brief else ():
            self._tables[number].empty()
        # Each is compressed alone, as a stream would cost the monitor 40 kB for each node.
        return zlib.compress(encoded(msgspec.msgpack.encode, (is_brief, changes)))
