"""Tells the dumps of the newest run from older ones. torch writes no id of the run into them."""

from collections.abc import Sequence

from gputop_dist.sources.dumps.reducing import Span

_CLOCK_SLACK = 5.0


def newest_run(spans: Sequence[Span]) -> set[int]:
    """The indices of its dumps. Going back in time, it ends where no run could have paused."""
    kept: set[int] = set()
    first, lowest = float("inf"), dict[str, int]()
    for at in sorted(range(len(spans)), key=lambda at: -spans[at].last):
        span = spans[at]
        gap = first - span.last if kept else 0.0
        # A call cannot finish before each member has made it, nor wait beyond its timeout.
        is_repeated = any(lowest.get(group, seq + 1) <= seq for group, seq in span.finished.items())
        if gap > _CLOCK_SLACK + (0.0 if is_repeated else span.timeout):
            break
        kept.add(at)
        first = min(first, span.first)
        lowest |= {group: min(seq, lowest.get(group, seq)) for group, seq in span.lowest.items()}
    return kept
