"""On the monitor: keeps one node's tables, whose rows are the values of its last snapshot."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import compress
from typing import Any, cast

from gputop_dist.model.lazy import Lazy, LazyTuple
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.units import Members
from gputop_dist.sources.damage import DAMAGE, BadMessage
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire.messages import Cells, Rows, new_rows, unpacked
from gputop_dist.sources.wire.tables import BULKY, TABLES

_UNDER_BULKY = {
    column.table
    for number in BULKY
    for column in TABLES[number].columns
    if column.table is not None and column.table not in BULKY
}


class Decoder:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._rows: Rows = [()] * len(TABLES)

    def decode(self, data: bytes) -> Snapshot:
        try:
            self._apply(data)
            return cast(Snapshot, self._rows[-1][-1])
        except DAMAGE as error:
            raise BadMessage(str(error)) from None

    def _apply(self, data: bytes) -> None:
        rows, pool = self._rows, self._pool
        is_brief, message = unpacked(data)
        stored = _StoredMessage(data, rows) if is_brief else None
        for number in compress(range(len(TABLES)), message):
            changes, table = message[number], TABLES[number]
            new: Iterable[Any] = new_rows(rows, number, changes)
            if table.is_common:
                new = map(pool.members if table.hint == Members else pool.shared, new)
            elif stored and table.is_lazy:
                row_at = partial(stored.row_at, table.columns[0].table or 0)
                new = _unbuilt(new, changes[1], row_at)
            rows[number] = (*compress(rows[number], changes[0]), *new)
        if stored:
            stored.rows.update((number, rows[number]) for number in _UNDER_BULKY)
            for number in BULKY:
                rows[number] = ()


class _StoredMessage:
    """A brief message, with the rows that it takes to build its bulky tables again.

    Those were built once as it arrived, while it could still be refused, so that cannot fail.
    """

    __slots__ = ("data", "rows")

    def __init__(self, data: bytes, before: Rows) -> None:
        self.data = data
        self.rows = {number: before[number] for number in BULKY if before[number]}

    def row_at(self, number: int, index: int) -> object:
        return _rebuilt(self)[number][index]


@lru_cache(maxsize=128)
def _rebuilt(stored: _StoredMessage) -> Rows:
    """The cache holds as many nodes as one screen reads, and not a whole job's."""
    rows = [stored.rows.get(number, ()) for number in range(len(TABLES))]
    _, message = unpacked(stored.data)
    for number in BULKY:
        if changes := message[number]:
            rows[number] = (*compress(rows[number], changes[0]), *new_rows(rows, number, changes))
    return rows


def _unbuilt(values: Iterable[object], sent: Cells, row_at: Callable[[int], Any]) -> list[object]:
    return [
        LazyTuple(None, row_at, index, len(value))
        if isinstance(value, tuple)
        else Lazy(None, row_at, index)
        for value, (index,) in zip(values, sent, strict=True)
    ]
