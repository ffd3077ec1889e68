"""The rank table's cursor, scroll position, order and filter, which outlive every refresh."""

from collections.abc import Hashable

from gputop_dist.model.view import View
from gputop_dist.report.rows import MOST_UNFOLDED, SORTS, Row, rows_of
from gputop_dist.report.spans import Line
from gputop_dist.report.table import table_lines
from gputop_dist.tui.lines import CHOSEN


class TableState:
    def __init__(self) -> None:
        self.sort = "rank"
        self.needle = ""
        self.rows: list[Row] = []
        self.top = 0
        self._cursor: int | None = None
        self._fold: bool | None = None
        self._opened: set[Hashable] = set()
        self._widths: dict[str, int] = {}
        self._suspects: frozenset[int] = frozenset()
        self._revealed: int | None = None

    @property
    def chosen(self) -> Row | None:
        return self.rows[self._cursor] if self._cursor is not None and self.rows else None

    def arrange(self, view: View) -> None:
        """The cursor stays on its rank, wherever that has moved to."""
        chosen = self.chosen
        self.rows = rows_of(view, self.sort, self.needle, self._fold, self._opened)
        if chosen is not None:
            same = (at for at, row in enumerate(self.rows) if row.key == chosen.key)
            found = next(same, None)
            self._cursor = self._row_of(chosen.samples[0].rank) if found is None else found
        if view.verdict.suspects != self._suspects:
            self._suspects, self._widths = view.verdict.suspects, {}
            if self._suspects and chosen is None:
                self._revealed = self._row_of(min(self._suspects))

    def _row_of(self, rank: int) -> int:
        rows = enumerate(self.rows)
        return next((at for at, row in rows if any(s.rank == rank for s in row.samples)), 0)

    def move(self, by: int) -> None:
        start = self.top - 1 if self._cursor is None else self._cursor
        self._cursor = max(0, min(len(self.rows) - 1, start + by))

    def choose(self, position: int) -> None:
        """Of the rows that are visible."""
        if 0 <= position < len(self.rows) - self.top:
            self._cursor = self.top + position

    def choose_none(self) -> None:
        self._cursor = None

    def next_suspect(self) -> bool:
        found = [at for at, row in enumerate(self.rows) if row.samples[0].rank in self._suspects]
        if found:
            later = (at for at in found if self._cursor is None or at > self._cursor)
            self._cursor = next(later, found[0])
        return bool(found)

    def cycle_sort(self, by: int) -> None:
        names = list(SORTS)
        self.sort = names[(names.index(self.sort) + by) % len(names)]

    def toggle_row(self) -> None:
        if self.chosen and len(self.chosen.samples) > 1:
            self._opened ^= {self.chosen.key}

    def toggle_folding(self, view: View) -> None:
        folded = len(view.snapshot.ranks) > MOST_UNFOLDED if self._fold is None else self._fold
        self._fold, self._widths = not folded, {}

    def lines(self, view: View, width: int, count: int) -> list[Line]:
        """The heading and `count` rows."""
        wanted = self._revealed if self._cursor is None else self._cursor
        if wanted is not None:
            self.top = max(min(self.top, wanted), wanted - count + 1)
        self.top, self._revealed = max(0, min(self.top, len(self.rows) - count)), None
        lines = table_lines(view, self.rows[self.top : self.top + count], width, self._widths)
        if not self.rows:
            lines = [[("  No rank matches." if self.needle else "  No ranks yet.", "dim")]]
        elif self._cursor is not None and 0 <= self._cursor - self.top < count:
            at = self._cursor - self.top + 1
            lines[at] = [(text, CHOSEN) for text, _ in lines[at]]
        return lines
