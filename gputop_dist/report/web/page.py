"""Fills the page's template. Its escaping is on, so a job's text stays text."""

import itertools
from importlib.resources import files
from typing import NamedTuple

import jinja2

from gputop_dist.model.view import View
from gputop_dist.model.wording import clock, named
from gputop_dist.report.background import background, earlier_warnings
from gputop_dist.report.document import DUMP_WIDTH, appendices, byline
from gputop_dist.report.explain.logs import echoes_text, quote_place
from gputop_dist.report.rows import MOST_UNFOLDED
from gputop_dist.report.run_summary import run_facts
from gputop_dist.report.spans import Line, clean
from gputop_dist.report.summary import rank_table
from gputop_dist.report.timeline import timeline
from gputop_dist.report.verdict import (
    headline,
    job_facts,
    sentences_of,
    status_style,
    timeout_text,
    title,
    where_lines,
)
from gputop_dist.report.web import wait_graph

_WIDTH = DUMP_WIDTH - 12
_MOST_CELLS, _MOST_EVENTS = 2048, 30
_ROLES = {"running": "good", "waiting": "warn", "starting": "accent"}
_LEGEND = {
    "bad": "named",
    "warn": "waiting",
    "good": "running",
    "accent": "starting",
    "dim": "ended or unknown",
}


class _Event(NamedTuple):
    when: str
    label: str
    role: str
    text: str


def web_page(view: View) -> str:
    # Control characters and direction marks are shown here too, as they are in a terminal.
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
        finalize=lambda value: clean(value) if type(value) is str else value,
    )  # fmt: skip
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    verdict, parts, cells = view.verdict, appendices(view, _WIDTH), _cells(view)
    has_calls = any(sample.history for sample in view.snapshot.ranks)
    return template.render(
        headline=headline(verdict, view.snapshot),
        role=status_style(verdict.status),
        summary=view.explanation.summary,
        timeout=timeout_text(verdict),
        cause=verdict.cause,
        job=job_facts(view),
        where=where_lines(view, _WIDTH),
        sentences=sentences_of(view),
        graph=wait_graph.wait_graph(view),
        box=(wait_graph.WIDTH, wait_graph.HEIGHT),
        cells=cells,
        legend={
            role: words for role, words in _LEGEND.items() if any(role == own for own, _ in cells)
        },
        table=_trimmed(rank_table(view, _WIDTH)),
        events=_events(view),
        echoes=echoes_text(view.account) if view.account else "",
        calls=_trimmed(timeline(view, _WIDTH, None, MOST_UNFOLDED)) if has_calls else [],
        parts={name: _trimmed(lines) for name, lines in parts.items()},
        warnings=earlier_warnings(view),
        run=run_facts(view),
        facts=background(view),
        byline=byline(view),
    )


def _trimmed(lines: list[Line]) -> list[Line]:
    """Padding at a line's end would make a narrow window scroll for nothing."""
    kept = (
        list(itertools.dropwhile(lambda span: not span[0].strip(), line[::-1])) for line in lines
    )
    return [[*own[:0:-1], (own[0][0].rstrip(), own[0][1])] if own else [] for own in kept]


def _cells(view: View) -> list[tuple[str, str]]:
    """Return a colour and a name for each rank, or for each few of a very large job's."""
    statuses, culprits = view.assessment.statuses, frozenset(view.verdict.ranks)
    waiting = {rank for wait in view.assessment.waits for rank in wait.ranks}
    size = max(view.snapshot.job.world_size or 0, max(statuses, default=-1) + 1)
    each, order, cells = -(-size // _MOST_CELLS) or 1, list(_LEGEND), []

    def role(rank: int) -> str:
        if rank in culprits or rank in waiting:
            return "bad" if rank in culprits else "warn"
        return _ROLES.get(statuses[rank].state, "dim") if rank in statuses else "dim"

    # The table has a row for each rank of a small job.
    for first in range(0, size if size > MOST_UNFOLDED else 0, each):
        ranks = range(first, min(size, first + each))
        cells.append((min(map(role, ranks), key=order.index), named(ranks)))
    return cells


def _events(view: View) -> list[_Event]:
    if account := view.account:
        quotes = sorted(account.quotes, key=lambda quote: quote.time or 0.0)
        return [
            _Event(clock(q.time) if q.time else "", quote_place(q, account), "dim", q.text)
            for q in quotes
        ]
    events = view.events[-_MOST_EVENTS:] if view.snapshot.coverage.over_time else ()
    return [_Event(clock(e.time), title(e), status_style(e.status), e.summary) for e in events]
