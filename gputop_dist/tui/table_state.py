"""The rank table's cursor, order, filter and folds, which outlive every refresh."""

from collections.abc import Hashable

from gputop_dist.model.view import View
from gputop_dist.report.rows import SORTS, Row, rows_of


class TableState:
    def __init__(self) -> None:
        self.sort = "rank"
        self.needle = ""
        self.rows: list[Row] = []
        self.cursor: int | None = None
        self._fold: bool | None = None
        self._opened: frozenset[Hashable] = frozenset()
        self._suspects: frozenset[int] = frozenset()

    @property
    def chosen(self) -> Row | None:
        return self.rows[self.cursor] if self.cursor is not None and self.rows else None

    def rows_in(self, view: View) -> list[Row]:
        return rows_of(view, self.sort, self.needle, self._fold, self._opened)

    def arrange(self, view: View) -> None:
        """The cursor stays on its rank, wherever that has moved to."""
        chosen, self._suspects = self.chosen, view.verdict.suspects
        self.rows = self.rows_in(view)
        if chosen is None:
            self.cursor = None
        else:
            self.cursor = self.row_of(chosen.samples[0].rank, chosen.key)

    def row_of(self, rank: int, key: Hashable = None) -> int:
        """The row with that key, or else the rank's own, or else the one that it is folded in."""
        keys = [row.key for row in self.rows]
        for wanted in (key, rank):
            if wanted in keys:
                return keys.index(wanted)
        folded = ((at, row) for at, row in enumerate(self.rows) if row.ranks_label)
        return next((at for at, row in folded if any(s.rank == rank for s in row.samples)), 0)

    def move(self, by: int, top: int = 0) -> None:
        """With no cursor yet, it starts from the row `top`."""
        start = top - 1 if self.cursor is None else self.cursor
        self.cursor = max(0, min(len(self.rows) - 1, start + by))

    def next_suspect(self) -> bool:
        found = [at for at, row in enumerate(self.rows) if row.samples[0].rank in self._suspects]
        if found:
            later = (at for at in found if self.cursor is None or at > self.cursor)
            self.cursor = next(later, found[0])
        return bool(found)

    def cycle_sort(self, by: int) -> None:
        names = list(SORTS)
        self.sort = names[(names.index(self.sort) + by) % len(names)]

    def toggle_row(self) -> bool:
        """False if the chosen row is no folded one."""
        if self.chosen is None or len(self.chosen.samples) == 1:
            return False
        self._opened ^= {self.chosen.key}
        return True

    def toggle_folding(self) -> None:
        shows_folds = any(row.ranks_label for row in self.rows)
        self._fold = not (shows_folds if self._fold is None else self._fold)
