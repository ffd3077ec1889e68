"""The lines around the data: heading, verdict banner, tab bar and footer."""

from collections.abc import Sequence

from gputop_dist.model.view import View
from gputop_dist.model.wording import clock, duration
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.explain.verdicts import difference_text
from gputop_dist.report.progress import progress_facts
from gputop_dist.report.spans import Line, Span, cell_width, fit_line, line_width, wrap
from gputop_dist.report.verdict import headline, job_facts, memory_fact, status_style, timeout_text
from gputop_dist.tui.lines import CHOSEN

_FIRST_OF_PROGRESS = 4


def _spread(left: Line, right: Line, width: int) -> Line:
    room = max(0, width - line_width(right))
    return [*fit_line(left, room), *right]


def heading(view: View, width: int, age: float | None, mode: str) -> Line:
    """`age` is given when the sample is overdue."""
    snapshot = view.snapshot
    when: Span = (clock(snapshot.time, with_date=bool(view.span or snapshot.from_dumps)), "dim")
    if age is not None:
        when = (f"sampled {duration(age)} ago", "warn")
    right = [(f"{mode}  ", "warn")] * bool(mode) + [when]
    facts, memory = job_facts(view), memory_fact(snapshot)
    if memory and width - line_width(right) - len(memory) > 44:
        right.insert(0, (f"{memory}  ", ""))
    left: Line = [("gputop-dist  ", "bold")] if width >= 100 else []
    room, fitting = width - line_width(right) - line_width(left), set()
    for fact in dict.fromkeys((*progress_facts(view)[:_FIRST_OF_PROGRESS], *facts)):
        if cell_width(fact) + 2 <= room:
            room -= cell_width(fact) + 2
            fitting.add(fact)
    return _spread([*left, *((f"{fact}  ", "") for fact in facts if fact in fitting)], right, width)


def banner(view: View, width: int, most: int) -> list[Line]:
    """At most `most` lines inside the box: the summary, what differs, warnings, what to do."""
    verdict, inner = view.verdict, max(1, width - 4)
    style = status_style(verdict)
    gaps = [gap for gap in view.snapshot.unavailable if gap.source not in ("nvml", "host")]
    body = wrap(view.explanation.summary, inner, "bold" if style == "bad" else "")
    for difference in verdict.differences[:2]:
        body += wrap(difference_text(difference), inner, "", "≠ ", "  ")
    for finding in view.assessment.findings[:2]:
        body += wrap(finding_text(finding), inner, "warn", "! ", "  ")
    extras = [wrap(text, inner, "", "→ ", "  ") for text in view.explanation.next_steps[:1]]
    extras += [wrap(f"{g.reason}; {g.remedy}.", inner, "dim", "? ", "  ") for g in gaps[:1]]
    for extra in extras:
        body += extra if len(body) + len(extra) <= most else []
    if len(body) > most:
        body = [*body[: most - 1], [*body[most - 1], (" … (press 6)", "dim")]]
    title, timeout = f" {headline(verdict, view.snapshot)} ", timeout_text(verdict)
    timeout = f" {timeout} " if timeout and len(title) + len(timeout) + 6 <= width else ""
    rule = "─" * max(0, width - 2 - len(title) - len(timeout))
    return [
        [("┌", style), (title, style), (rule, style), (timeout, ""), ("┐", style)],
        *([("│ ", style), *fit_line(line, inner), (" │", style)] for line in body),
        [("└" + "─" * (width - 2) + "┘", style)],
    ]


def tab_bar(names: Sequence[str], current: str, note: str, width: int) -> Line:
    line: Line = []
    for number, name in enumerate(names, 1):
        label = f" {number} {name}" if name == current or width >= 78 else f" {number}"
        label += " " * (name == current or not 78 <= width < 90)
        line += [(label, CHOSEN if name == current else ""), ("│", "dim")]
    line[-1] = (" ", "")
    if line_width(line) + len(note) > width:
        note = ""
    line.append(("─" * max(0, width - line_width(line) - len(note)), "dim"))
    return [*line, (note, "dim")]


def key_hints(keys: Sequence[tuple[str, str]], width: int) -> Line:
    """The last two are always shown."""
    shown = list(keys)
    while len(shown) > 2 and sum(len(key) + len(text) + 3 for key, text in shown) > width:
        del shown[-3]
    return [span for key, text in shown for span in ((f" {key}", "bold"), (f" {text} ", "dim"))]
