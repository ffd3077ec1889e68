"""The whole text report, to paste into a ticket."""

from gputop_dist import __version__
from gputop_dist.model.view import View
from gputop_dist.model.wording import clock
from gputop_dist.report.background import background, earlier_warnings
from gputop_dist.report.explain.logs import echoes_text, quote_place
from gputop_dist.report.grid import collective_grid
from gputop_dist.report.run_summary import run_facts
from gputop_dist.report.spans import Line, bullet, labelled, wrap
from gputop_dist.report.stacks import stack_tree
from gputop_dist.report.summary import summary
from gputop_dist.report.waits import wait_lines

DUMP_WIDTH = 140


def byline(view: View) -> str:
    return f"gputop-dist {__version__}  {clock(view.snapshot.time, True)}"


def appendices(view: View, width: int) -> dict[str, list[Line]]:
    """A log has these only in part, and what it lacks is left out."""
    ranks, is_log = view.snapshot.ranks, view.account is not None
    parts = {}
    if view.assessment.waits or not is_log:
        parts["Waits"] = wait_lines(view)
    if any(sample.history for sample in ranks) or not is_log:
        parts["Collectives"] = collective_grid(view, width)
    if view.snapshot.coverage.threads or any(sample.stacks for sample in ranks):
        parts["Stacks"] = stack_tree(view, width)
    if view.snapshot.coverage.threads or (view.account and view.account.has_stacks and ranks):
        parts["Stacks, with library frames"] = stack_tree(view, width, unfold=True)
    return parts


def quote_lines(view: View, width: int) -> list[Line]:
    if view.account is None:
        return []
    lines: list[Line] = []
    for quote in view.account.quotes:
        lines += [
            [(quote_place(quote, view.account), "dim")],
            *wrap(quote.text, width, "", "  ", "  "),
        ]
    return lines + [[(echoes, "dim")] for echoes in filter(None, [echoes_text(view.account)])]


def _fact_lines(facts: list[tuple[str, str]], width: int) -> list[Line]:
    parts = (labelled([(f"{label:<11}", "dim")], text, width) for label, text in facts)
    return [line for lines in parts for line in lines]


def dump(view: View, width: int = DUMP_WIDTH) -> list[Line]:
    warnings = (bullet(f"{own.when}: {own.summary}", width) for own in earlier_warnings(view))
    parts = {
        "From the log": quote_lines(view, width),
        "The whole run": _fact_lines(run_facts(view), width),
        "Earlier warnings": [line for lines in warnings for line in lines],
        "Environment": _fact_lines(background(view), width),
        **appendices(view, width),
    }
    lines: list[Line] = [[(byline(view), "dim")], *summary(view, width)]
    for title, part in parts.items():
        lines += [[], [(f"== {title} ==", "head")], *part] if part else []
    return lines
