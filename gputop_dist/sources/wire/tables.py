"""The tables that a snapshot travels in, derived from the type hints of `model`.

Each type that a snapshot holds has a table, with a column for each field. A number, a flag or a
Literal stands in its column. Anything else is the index of a row in an earlier table. So a value is
sent once however many others hold it, and a new field needs no code here.
"""

import enum
import types
import typing
import zlib
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, get_args, get_origin

from msgspec import Struct

from gputop_dist.model.lazy import Lazy
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.units import ON_THE_CLOCK, Members
from gputop_dist.sources.sharing import Runs, runs_of


class Column(NamedTuple):
    name: str
    hint: object
    """The type of one value, without None if it is a row of `table`."""
    table: int | None = None
    is_optional: bool = False
    is_many: bool = False
    """Each cell holds any number of values."""
    is_time: bool = False


class Table(NamedTuple):
    hint: object
    columns: tuple[Column, ...]
    cells_of: Callable[[Any], Iterable[object]]
    make: type | None
    """The type that its cells are put together in. None if a row is just its one cell."""
    is_common: bool
    """Its values come up again and again, on every host, as frames do."""
    is_lazy: bool = False
    """It has one column, whose value the monitor need not keep built."""

    @property
    def is_by_differences(self) -> bool:
        """Neighbours in a history are neighbours in their table, so their differences pack well."""
        return self.make is tuple and self.columns[0].is_many and not self.columns[0].is_optional


def _alternatives(hint: object) -> tuple[object, ...]:
    return get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _is_struct(hint: object) -> typing.TypeGuard[type[Struct]]:
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Struct)


def _has_table(hint: object) -> bool:
    if hint in (str, Members) or _is_struct(hint) or get_origin(hint) in (dict, Lazy, Sequence):
        return True
    parts = (own for part in get_args(hint) for own in _alternatives(part))
    return get_origin(hint) is tuple and any(map(_has_table, parts))


def _alone(value: object) -> tuple[object]:
    return (value,)


class _Derivation:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self._numbers: dict[object, int] = {}

    def number_of(self, hint: object) -> int:
        """The tables that it points into come before it."""
        if hint not in self._numbers:
            table = self._table(hint)
            self._numbers[hint] = len(self.tables)
            self.tables.append(table)
        return self._numbers[hint]

    def _table(self, hint: object) -> Table:
        if hint is str:
            return Table(hint, (Column("text", str),), _alone, None, True)
        if hint == Members:
            return Table(hint, (Column("runs", Runs),), lambda m: (runs_of(m),), None, True)
        if _is_struct(hint):
            return self._struct(hint)
        parts = get_args(hint)
        if get_origin(hint) is Lazy:
            value = (self._column("value", parts[0]),)
            return Table(hint, value, lambda own: (own.value,), Lazy, False, True)
        if get_origin(hint) is Sequence:
            value = (self._column("value", types.GenericAlias(tuple, (parts[0], ...))),)
            return Table(hint, value, _alone, None, False, True)
        if get_origin(hint) is dict:
            pair = self._column("keys", parts[0], True), self._column("values", parts[1], True)
            return Table(hint, pair, lambda own: (own, own.values()), dict, False)
        if parts[-1] is ...:
            items = (self._column("items", parts[0], True),)
            return Table(hint, items, _alone, tuple, self._are_common(items))
        columns = tuple(self._column("item", part) for part in parts)
        return Table(hint, columns, iter, tuple, self._are_common(columns))

    def _struct(self, kind: type[Struct]) -> Table:
        hints, names = typing.get_type_hints(kind, include_extras=True), kind.__struct_fields__
        columns = tuple(self._column(name, hints[name]) for name in names)
        cells_of = attrgetter(*names) if names[1:] else lambda own: (getattr(own, names[0]),)
        is_common = kind.__struct_config__.cache_hash
        return Table(kind, columns, cells_of, kind, is_common)

    def _column(self, name: str, hint: object, is_many: bool = False) -> Column:
        kinds = [own for own in _alternatives(hint) if own is not types.NoneType]
        if not any(map(_has_table, kinds)):
            is_time = ON_THE_CLOCK in getattr(kinds[0], "__metadata__", ())
            return Column(name, hint, None, False, is_many, is_time)
        (kind,) = kinds  # A cell cannot say which of two tables it points into.
        return Column(name, kind, self.number_of(kind), kind != hint, is_many)

    def _are_common(self, columns: Iterable[Column]) -> bool:
        return all(c.table is not None and self.tables[c.table].is_common for c in columns)


def tables_of(root: type[Struct]) -> tuple[Table, ...]:
    """The root's own table is the last."""
    derivation = _Derivation()
    derivation.number_of(root)
    return tuple(derivation.tables)


def _described(hint: object) -> str:
    """Unlike `repr`, this is the same on every release of Python."""
    if get_origin(hint) is typing.Annotated:
        return _described(get_args(hint)[0])
    if parts := get_args(hint):
        names = list(map(_described, parts))
        return str(names if get_origin(hint) is tuple else sorted(names))
    if isinstance(hint, enum.EnumMeta):
        return str(list(hint.__members__))
    return getattr(hint, "__name__", str(hint))


def checksum_of(tables: Iterable[Table]) -> int:
    """Two programs that get the same one read each other's messages alike."""
    columns = [[c._replace(hint=_described(c.hint)) for c in table.columns] for table in tables]
    return zlib.crc32(repr(columns).encode())


def _under_lazy_ones(tables: Sequence[Table]) -> list[int]:
    found: set[int] = set()
    for number, table in reversed(list(enumerate(tables))):
        if table.is_lazy or number in found:
            targets = (column.table for column in table.columns if column.table is not None)
            found.update(target for target in targets if not tables[target].is_common)
    return sorted(found)


TABLES = tables_of(Snapshot)
BULKY = _under_lazy_ones(TABLES)
"""The tables that lazy values are made of. Both sides empty them after a brief message."""
