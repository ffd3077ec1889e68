"""A whole recording as one bar: its verdicts as colours, its events as marks."""

import bisect

from gputop_dist.model.view import Run
from gputop_dist.report.spans import Line, Span, joined
from gputop_dist.report.verdict import status_style

_WORST_LAST = ("good", "accent", "warn", "bad")


def run_bar(run: Run, now: float, width: int) -> Line:
    def cell(moment: float) -> int:
        share = (moment - run.start) / (run.end - run.start) if run.end > run.start else 1.0
        return max(0, min(width - 1, round(share * (width - 1))))

    changes = [mark for mark in run.marks if mark.status]
    starts = [cell(mark.time) for mark in changes]
    cells: list[Span] = []
    for at in range(width):
        last = bisect.bisect_right(starts, at) - 1
        status = changes[last].status if last >= 0 and at <= cell(run.read_to) else None
        style = status_style(status) if status else "dim"
        cells.append(("━" if style == "bad" else "─" if status else "·", style))
    marks = ((status_style(m.status), m) for m in run.events)
    for style, mark in sorted(marks, key=lambda found: _WORST_LAST.index(found[0])):
        cells[cell(mark.time)] = "◆" if mark.status else "!", style
    cells[cell(now)] = "●", "bold"
    return joined(cells)
