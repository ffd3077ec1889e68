"""Which rows the rank table has: filtered, sorted, and folded when there are many."""

from collections.abc import Callable, Collection, Hashable, Sequence

from msgspec import Struct

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View

MOST_UNFOLDED = 16
_MOST_HOST_ROWS = 32
_MOST_SUSPECT_ROWS = 16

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
    """Stays the same from one view to the next."""
    samples: Sequence[RankSample]


def rows_of(
    view: View,
    sort: str = "rank",
    needle: str = "",
    fold: bool | None = None,
    opened: Collection[Hashable] = (),
) -> list[Row]:
    """With `fold` None, rows fold if there are too many to see at once."""
    statuses, suspects = view.assessment.statuses, view.verdict.suspects
    samples = list(view.snapshot.ranks)
    if needle:
        wanted = _matcher(needle)
        samples = [sample for sample in samples if wanted(sample, statuses[sample.rank])]
    if sort != "rank":
        by = SORTS[sort]
        samples.sort(key=lambda sample: by(sample, statuses[sample.rank]))
    if not (len(samples) > MOST_UNFOLDED if fold is None else fold):
        if len(samples) > MOST_UNFOLDED:
            samples.sort(key=lambda sample: sample.rank not in suspects)
        return [Row(sample.rank, (sample,)) for sample in samples]
    by_host = len(view.snapshot.hosts) <= _MOST_HOST_ROWS
    singled_out = suspects if len(suspects) <= _MOST_SUSPECT_ROWS else ()
    folds: dict[Hashable, list[RankSample]] = {}
    for sample in samples:
        status = statuses[sample.rank]
        held = status.call.op if status.call and status.state != "running" else None
        host = sample.host if by_host else ""
        key = sample.rank if sample.rank in singled_out else (host, status.state, held)
        folds.setdefault(key, []).append(sample)
    rows = []
    for name, members in sorted(folds.items(), key=lambda item: item[1][0].rank not in suspects):
        rows.append(Row(name, members))
        if name in opened and len(members) > 1:
            rows += [Row(sample.rank, (sample,)) for sample in members]
    return rows


def _matcher(needle: str) -> Callable[[RankSample, RankStatus], bool]:
    """Ranks like `0-2,5`, or else any part of a row's state, host, op or place."""
    spans = [part.partition("-") for part in needle.replace(" ", "").split(",") if part]
    if spans and all(low.isdecimal() and (high.isdecimal() or not high) for low, _, high in spans):
        ranges = [range(int(low[:9]), int((high or low)[:9]) + 1) for low, _, high in spans]
        return lambda sample, _: any(sample.rank in wanted for wanted in ranges)
    needle = needle.lower()
    known: dict[object, bool] = {}

    def matches(sample: RankSample, status: RankStatus) -> bool:
        op = (status.call and status.call.op) or ""
        site = status.location or (status.call.site if status.call else None)
        spot = status.place
        key = status.state, op, id(site), spot
        if key not in known:
            frames = filter(None, (site, *(spot.outline[:2] if spot else ())))
            place = " ".join(f"{frame.place} {frame.function}" for frame in frames)
            known[key] = (
                needle in f"{status.state} {op} {place} {spot.part if spot else ''}".lower()
            )
        return known[key] or needle in sample.host.lower()

    return matches
