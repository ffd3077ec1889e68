"""The rank table: which columns fit, and how wide each is."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.model.view import View
from gputop_dist.report.cells import DASH, SHARES_WIDTH, cells_of
from gputop_dist.report.place import where_line
from gputop_dist.report.rows import Row
from gputop_dist.report.shares import bars_legend
from gputop_dist.report.spans import Line, Span, fit, fit_line, line_width

_WHILE_MOVING = {"TIME": 12, "GPU MEM": 11, "UTIL": 10, "COLLECTIVE": 9, "SEQ": 8}
"""While a job moves, where its time goes says more than its last collective."""
_LESSER = 10
"""A column of less importance gives way to a library's line beside the user's."""
_LEAST_WHERE, _FRAMEWORK_WHERE = 14, 48
_BAR_WIDTHS = (190, 14), (150, 10), (110, 6), (0, 5)
"""The width of the table from which a bar has so many cells."""


class Column(NamedTuple):
    title: str
    least: int
    most: int
    importance: int
    """The least important give way first."""
    right: bool = False
    is_bar: bool = False
    """It draws the next column's figure, and takes that one's title if it fits."""


_COLUMNS = (
    Column("RANK", 4, 16, 99),
    Column("HOST", 4, 18, 6),
    Column("PID", 3, 8, 1, right=True),
    Column("STATE", 8, 9, 98),
    Column("GROUP", 5, 14, 3),
    Column("SEQ", 4, 15, 10, right=True),
    Column("COLLECTIVE", 10, 24, 11),
    Column("FOR", 5, 6, 5, right=True),
    Column("WAIT", 4, 4, 4, right=True),
    Column("TIME", SHARES_WIDTH, SHARES_WIDTH, 3),
    Column("GPU", 3, 5, 2, right=True),
    Column("GPU MEM bar", 0, 20, 7, is_bar=True),
    Column("GPU MEM", 7, 13, 9, right=True),
    Column("TENSORS", 7, 9, 4, right=True),
    Column("UTIL bar", 0, 20, 7, is_bar=True),
    Column("UTIL", 4, 4, 8, right=True),
    Column("SM", 4, 4, 4, right=True),
    Column("POWER", 5, 6, 5, right=True),
    Column("TEMP", 4, 4, 1, right=True),
    Column("HOST MEM", 8, 9, 6, right=True),
    Column("WORKERS", 7, 13, 2, right=True),
    Column("CPU bar", 0, 20, 3, is_bar=True),
    Column("CPU", 4, 5, 4, right=True),
)


class Table(NamedTuple):
    lines: list[Line]
    """A heading, and one line a row."""
    legend: Line


def rank_table_of(
    view: View, rows: Sequence[Row], width: int, widths: dict[str, int] | None = None
) -> Table:
    """`widths` remembers the columns, so that they do not jitter."""
    widths = {} if widths is None else widths
    hosts = view.snapshot.hosts_by_name()
    bar_width = next(cells for least, cells in _BAR_WIDTHS if width >= least)
    cells = [cells_of(view, row, hosts, bar_width) for row in rows]
    for column in _COLUMNS:
        if used := [line_width(row[column.title]) for row in cells if column.title in row]:
            widest = max(column.least, *used, widths.get(column.title, 0))
            widths[column.title] = bar_width if column.is_bar else min(column.most, widest)
    for name, room in zip(
        ("least WHERE", "WHERE"), _room_for_places(view, rows, width), strict=True
    ):
        widths[name] = max(widths.get(name, _LEAST_WHERE), room)
    shown = [column for column in _COLUMNS if column.title in widths]
    gaps = {column: " " if column.is_bar or width < 110 else "  " for column in shown}

    def where_width() -> int:
        return width - 2 - sum(widths[column.title] + len(gaps[column]) for column in shown)

    def importance(column: Column) -> int:
        changed = _WHILE_MOVING if view.verdict.status == "healthy" else {}
        return changed.get(column.title, column.importance)

    for column in sorted(shown, key=importance)[:-2]:
        if where_width() < widths["WHERE" if importance(column) < _LESSER else "least WHERE"]:
            shown.remove(column)
    room, suspects = max(0, where_width()), view.verdict.suspects

    def line(mark: Span, row: dict[str, Line], where: Line) -> Line:
        spans = [mark]
        for column in shown:
            cell, wide = row.get(column.title, [] if column.is_bar else DASH), widths[column.title]
            if len(cell) == 1 and column.title != "TIME":
                spans.append((fit(cell[0][0], wide, column.right) + gaps[column], cell[0][1]))
            else:
                spans += fit_line(cell, wide + len(gaps[column]))
        return [*spans, *fit_line(where, room)]

    titles = {column.title: [(column.title, "head")] for column in shown}
    for bar, figure in itertools.pairwise(shown):
        if bar.is_bar and len(figure.title) <= bar_width:
            titles[bar.title], titles[figure.title] = titles[figure.title], []
        elif bar.is_bar:
            titles[bar.title] = []
    lines = [line(("  ", ""), titles, [("WHERE", "head")])]
    mark = ("▶ ", "bad" if view.verdict.kind != "busy" else "accent")
    for row, found in zip(rows, cells, strict=True):
        sample = row.samples[0]
        where = where_line(view, sample, room)
        lines.append(line(mark if sample.rank in suspects else ("  ", ""), found, where))
    bars = [row["TIME"] for row in cells if "TIME" in row and "TIME" in titles]
    return Table(lines, bars_legend(bars))


def _room_for_places(view: View, rows: Sequence[Row], width: int) -> tuple[int, int]:
    """Return the room for one file and its line, and the room for a library's beside those."""
    firsts = [row.samples[0] for row in rows]
    shortest = (line_width(where_line(view, sample, 0)) for sample in firsts)
    places = (view.assessment.statuses[sample.rank].place for sample in firsts)
    # The imports of any script go through packages, and the width is kept once it is taken.
    in_framework = any(place and place.inner and place.part != "other" for place in places)
    least = max([width // 6, *shortest])
    return least, max(least, min(_FRAMEWORK_WHERE * in_framework, width // 2))
