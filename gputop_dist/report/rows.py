"""Which rows the rank table has: filtered, sorted, and folded when there are many."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from msgspec import Struct

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View
from gputop_dist.model.wording import rank_list
from gputop_dist.report.memo import once_a_view

MOST_UNFOLDED = 16
_MOST_HOST_ROWS = 32
_MOST_SUSPECT_ROWS = 16
_WIDEST_LABEL = 16

SORTS: dict[str, Callable[[RankSample, RankStatus], float | str]] = {
    "rank": lambda sample, _: sample.rank,
    "state": lambda _, status: status.state,
    "seq": lambda _, status: (status.call and status.call.seq) or 0,
    "gpu mem": lambda sample, _: -((sample.gpus and sample.gpus[0].memory) or 0),
    "host mem": lambda sample, _: -(sample.memory or 0) - (sample.workers_memory or 0),
    "cpu": lambda sample, _: -(sample.cpu_percent or 0),
    "wait": lambda _, status: status.wait_share or 0,
}


class Row(Struct, frozen=True, gc=False):
    key: Hashable
    """Stays the same from one view to the next. That of a single rank is its number."""
    samples: Sequence[RankSample]
    ranks_label: str = ""
    hosts_label: str = ""
    """Of a folded row."""


class _Columns(NamedTuple):
    """By place in the snapshot. Flat lists are far quicker to go through than the samples."""

    rows: list[Row]
    ranks: list[int]
    hosts: list[str]
    folds: list[Hashable]
    texts: list[str]


@once_a_view
def rows_of(
    view: View,
    sort: str = "rank",
    needle: str = "",
    fold: bool | None = None,
    opened: frozenset[Hashable] = frozenset(),
) -> list[Row]:
    """With `fold` None, rows fold if there are too many to see at once."""
    samples, columns, suspects = view.snapshot.ranks, _columns(view), view.verdict.suspects
    ranks, places = columns.ranks, _matching(columns, _order(view, sort), needle)
    if not (len(places) > MOST_UNFOLDED if fold is None else fold):
        if len(places) > MOST_UNFOLDED:
            first = [at for at in places if ranks[at] in suspects]
            places = first + [at for at in places if ranks[at] not in suspects]
        return [columns.rows[at] for at in places]
    folds: defaultdict[Hashable, list[int]] = defaultdict(list)
    for at in places:
        folds[columns.folds[at]].append(at)
    rows = []
    for key, members in sorted(folds.items(), key=lambda item: ranks[item[1][0]] not in suspects):
        if len(members) == 1:
            rows.append(columns.rows[members[0]])
            continue
        label, hosts = (
            rank_list([ranks[at] for at in members], 3),
            {columns.hosts[at] for at in members},
        )
        label = label if len(label) <= _WIDEST_LABEL else f"{len(members)} ranks"
        on = hosts.pop() if len(hosts) == 1 else f"{len(hosts)} hosts"
        rows.append(Row(key, [samples[at] for at in members], label, on))
        if key in opened:
            rows += [columns.rows[at] for at in members]
    return rows


def singled_out(view: View) -> Sequence[int]:
    """The ranks that the verdict, or else a warning, sets apart from the rest."""
    verdict, count = view.verdict, len(view.snapshot.ranks)
    # Where no side can be blamed, the smallest is still the one to hold against the rest.
    smallest_side = min((side.ranks for side in verdict.sides), key=len, default=())
    named = verdict.ranks or smallest_side, *(f.ranks for f in view.assessment.findings)
    return next((ranks for ranks in named if 0 < len(ranks) < count), ())


@once_a_view
def _columns(view: View) -> _Columns:
    samples, statuses, suspects = (
        view.snapshot.ranks,
        view.assessment.statuses,
        view.verdict.suspects,
    )
    by_host = len(view.snapshot.hosts) <= _MOST_HOST_ROWS
    apart = suspects if len(suspects) <= _MOST_SUSPECT_ROWS else ()
    rows = [Row(sample.rank, (sample,)) for sample in samples]
    columns = _Columns(rows, [s.rank for s in samples], [s.host for s in samples], [], [])
    known: dict[object, tuple[Hashable, str]] = {}
    for rank, host in zip(columns.ranks, columns.hosts, strict=True):
        status = statuses[rank]
        call, spot = status.call, status.place
        op, site = call.op if call else None, status.location or (call.site if call else None)
        key = host if by_host else "", status.state, op, site, spot
        if (found := known.get(key)) is None:
            frames = filter(None, (site, *(spot.outline[:2] if spot else ())))
            place = " ".join(f"{frame.place} {frame.function}" for frame in frames)
            text = f"{status.state} {op or ''} {place} {spot.part if spot else ''}".lower()
            found = known[key] = (*key[:2], op if status.state != "running" else None), text
        columns.folds.append(rank if rank in apart else found[0])
        columns.texts.append(found[1])
    return columns


@once_a_view
def _order(view: View, sort: str) -> Sequence[int]:
    """Of all places, so that typing a filter does not sort again at each letter."""
    samples, statuses, by = view.snapshot.ranks, view.assessment.statuses, SORTS[sort]
    if sort == "rank":
        return range(len(samples))
    keys = [by(sample, statuses[sample.rank]) for sample in samples]
    return sorted(range(len(samples)), key=keys.__getitem__)


def _matching(columns: _Columns, places: Sequence[int], needle: str) -> Sequence[int]:
    """Ranks like `0-2,5`, or else any part of a row's state, host, op or place."""
    if not needle:
        return places
    ranks, texts, hosts = columns.ranks, columns.texts, columns.hosts
    spans = [part.partition("-") for part in needle.replace(" ", "").split(",") if part]
    if spans and all(low.isdecimal() and (high.isdecimal() or not high) for low, _, high in spans):
        end, wanted = max(ranks, default=0) + 1, set[int]()
        for low, _, high in spans:
            wanted.update(range(int(low[:9]), min(end, int((high or low)[:9]) + 1)))
        return [at for at in places if ranks[at] in wanted]
    found = {text for text in {*texts, *hosts} if needle.lower() in text.lower()}
    return [at for at in places if texts[at] in found or hosts[at] in found]
