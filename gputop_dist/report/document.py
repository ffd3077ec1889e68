"""The text reports: a short one for `--once`, and a whole one to paste into a ticket."""

from gputop_dist import __version__
from gputop_dist.model.view import View
from gputop_dist.model.wording import clock
from gputop_dist.report.grid import collective_grid
from gputop_dist.report.rows import rows_of
from gputop_dist.report.spans import Line
from gputop_dist.report.stacks import stack_tree
from gputop_dist.report.table import table_lines
from gputop_dist.report.verdict import explanation_lines, job_facts, memory_fact, verdict_lines
from gputop_dist.report.waits import wait_lines

DUMP_WIDTH = 140


def summary(view: View, width: int) -> list[Line]:
    facts = [*job_facts(view), memory_fact(view)]
    table = table_lines(view, rows_of(view), width) if view.snapshot.ranks else []
    parts = [
        [[("  ".join(facts), "dim")]],
        verdict_lines(view, width),
        table,
        explanation_lines(view, width),
    ]
    return [line for part in parts if part for line in [[], *part]][1:]


def dump(view: View) -> list[Line]:
    parts = {
        "Waits": wait_lines(view),
        "Collectives": collective_grid(view, DUMP_WIDTH),
        "Stacks": stack_tree(view, DUMP_WIDTH),
        "Stacks, with library frames": stack_tree(view, DUMP_WIDTH, unfold=True),
    }
    if not view.snapshot.coverage.threads:
        parts = {title: parts[title] for title in ("Waits", "Collectives")}
    lines: list[Line] = [[(f"gputop-dist {__version__}  {clock(view.snapshot.time, True)}", "dim")]]
    lines += summary(view, DUMP_WIDTH)
    for title, part in parts.items():
        lines += [[], [(f"== {title} ==", "head")], *part]
    return lines
