"""The top of the screen as plain lines, which are shown while Textual is still being loaded."""

from gputop_dist.model.view import View
from gputop_dist.report.banner import banner_lines, heading_line
from gputop_dist.report.rows import rows_of
from gputop_dist.report.spans import Line, fit_line
from gputop_dist.report.table import rank_table_of
from gputop_dist.report.verdict import headline, status_style


def first_frame(view: View, width: int, height: int) -> list[Line]:
    """Its layout is that of `tui/app.tcss`, so that nothing moves as the screen takes over."""
    style, inside = status_style(view.verdict.status), max(1, width - 4)
    top = f"╭─ {headline(view.verdict, view.snapshot)} ".ljust(width - 1, "─")
    banner = (fit_line(line, inside) for line in banner_lines(view, inside, height))
    rows = rows_of(view)[: max(1, height * 45 // 100 - 2)]
    lines = [
        heading_line(view, width, None, ""),
        [(f"{top}╮", style)],
        *([("│ ", style), *line, (" │", style)] for line in banner),
        [(f"╰{'─' * (width - 2)}╯", style)],
        *(rank_table_of(view, rows, width - 1).lines if rows else ()),
    ]
    return [fit_line(line, width) for line in lines[: height - 1]]
