"""The short text report, which `--once` prints and the screen leaves behind."""

from gputop_dist.model.view import View
from gputop_dist.report.rows import rows_of
from gputop_dist.report.spans import Line
from gputop_dist.report.table import rank_table_of
from gputop_dist.report.verdict import explanation_lines, job_facts, memory_fact, verdict_lines


def rank_table(view: View, width: int) -> list[Line]:
    if not view.snapshot.ranks:
        return []
    table = rank_table_of(view, rows_of(view), width)
    return [*table.lines, [("  ", ""), *table.legend]] if table.legend else table.lines


def summary(view: View, width: int) -> list[Line]:
    parts = [
        [[("  ".join([*job_facts(view), memory_fact(view)]), "dim")]],
        verdict_lines(view, width),
        rank_table(view, width),
        explanation_lines(view, width),
    ]
    return [line for part in parts if part for line in [[], *part]][1:]
