"""Shares the terminal's rows: the answer first, then the table, then the detail."""

from typing import NamedTuple

SMALLEST = 30, 8
_FIXED_ROWS = 4
"""The heading, the table's heading, the tab bar and the footer."""


class Heights(NamedTuple):
    table_rows: int
    detail: int


def banner_lines(height: int) -> int:
    return max(1, min(6, height // 6))


def share(height: int, banner: int, rows: int, detail_first: bool) -> Heights:
    free = max(1, height - _FIXED_ROWS - banner)
    most = 1 if detail_first else max(min(free, 2), (free * 3) // 5)
    table_rows = max(1, min(rows, most))
    return Heights(table_rows, max(0, free - table_rows))
