"""The job in one line, and the verdict in a few, for the top of the screen."""

from gputop_dist.model.view import View
from gputop_dist.model.wording import clock, duration
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.explain.verdicts import difference_text
from gputop_dist.report.progress import progress_facts
from gputop_dist.report.spans import Line, Span, cell_width, fit_line, line_width, wrap
from gputop_dist.report.verdict import (
    cause_lines,
    job_facts,
    memory_fact,
    status_style,
    warnings_of,
)

_FIRST_OF_PROGRESS, _LEAST_FOR_FACTS = 4, 43


def heading_line(view: View, width: int, age: float | None, mode: str) -> Line:
    """`age` is given when the sample is overdue."""
    snapshot = view.snapshot
    is_past = bool(view.run) or not snapshot.coverage.over_time
    when: Span = (clock(snapshot.time, with_date=is_past), "dim")
    if age is not None:
        when = (f"sampled {duration(age)} ago", "warn")
    right = [(f"{mode}  ", "warn")] * bool(mode) + [when]
    facts, memory = job_facts(view), memory_fact(view)
    left: Line = [("gputop-dist  ", "bold")] if width >= 100 else []
    first = *progress_facts(view)[:_FIRST_OF_PROGRESS], snapshot.job.script
    needed = max(_LEAST_FOR_FACTS, sum(cell_width(fact) + 2 for fact in first))
    if memory and width - line_width(left + right) - len(memory) - 2 >= needed:
        right.insert(0, (f"{memory}  ", ""))
    room, fitting = width - line_width(right) - line_width(left), set()
    for fact in dict.fromkeys((*first, *facts)):
        if fact and cell_width(fact) + 2 <= room:
            room -= cell_width(fact) + 2
            fitting.add(fact)
    left += ((f"{fact}  ", "") for fact in facts if fact in fitting)
    return [*fit_line(left, max(0, width - line_width(right))), *right]


def banner_lines(view: View, width: int, screen_height: int) -> list[Line]:
    """The whole summary and cause, and as room allows what differs, and warnings."""
    verdict, most = view.verdict, max(1, min(6, screen_height // 6))
    gaps = [gap for gap in view.snapshot.unavailable if gap.source not in ("nvml", "host")]
    body = wrap(view.explanation.summary, width, "bold" * (status_style(verdict.status) == "bad"))
    body += cause_lines(verdict.cause, width)
    most = max(most, len(body))
    for difference in verdict.differences[:2]:
        body += wrap(difference_text(difference), width, "", "≠ ", "  ")
    for warning in warnings_of(view)[:2]:
        body += wrap(warning.text, width, "warn", "! ", "  ")
        body += cause_lines(warning.cause, width, "  ")
    extras = [wrap(text, width, "", "→ ", "  ") for text in view.explanation.next_steps[:1]]
    extras += [wrap(gap_text(g), width, "dim", "? ", "  ") for g in gaps[:1]]
    for extra in extras:
        body += extra if len(body) + len(extra) <= most else []
    if len(body) > most:
        last = [*body[most - 1], (" … (press 6)", "dim")]
        body = [*body[: most - 1], last if line_width(last) <= width else body[most - 1]]
    return body
