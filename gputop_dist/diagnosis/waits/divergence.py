"""Which side of a disagreement diverged. There are two signs: being few, and leaving a pattern."""

from collections.abc import Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.waits.patterns import Fit, Key, call_key, find_shift, fit_of, own_keys
from gputop_dist.diagnosis.waits.signatures import signature
from gputop_dist.model.call_log import CallLog, GroupId
from gputop_dist.model.collectives import Collective
from gputop_dist.model.faults import Blame, Sign
from gputop_dist.model.state import JobState

OFF_PATTERN = Fit.DEPARTS, Fit.SKIPS


def judge(sides: Sequence[Sequence[int]], fits: Sequence[Fit], absent: int = 0) -> Blame:
    """`absent` counts the members that have not shown their side, and could change the vote."""
    largest = max(range(len(sides)), key=lambda at: len(sides[at]))
    others = tuple(at for at in range(len(sides)) if at != largest)
    few = others if len(sides[largest]) > sum(len(sides[at]) for at in others) + absent else ()
    odd = tuple(at for at, fit in enumerate(fits) if fit in OFF_PATTERN)
    if len(odd) == len(sides) or Fit.UNKNOWN in fits:
        odd = ()
    minority, departing = (tuple(r for at in part for r in sides[at]) for part in (few, odd))
    sign = Sign.NONE
    culprits: tuple[int, ...] = ()
    if few and odd == few:
        sign, culprits = Sign.MINORITY_AND_DEPARTURE, few
    elif few and set(odd) < set(few):
        sign, culprits = Sign.MINORITY, few
    elif odd and all(fits[at] is Fit.SKIPS for at in odd):
        sign, culprits = Sign.SKIP, odd
    elif odd and few:
        sign = Sign.CONTESTED
    elif odd and absent < len(departing):
        sign, culprits = Sign.DEPARTURE, odd
    return Blame(sign, culprits, minority, departing)


def side_fit(job: JobState, entries: dict[int, Collective], side: Sequence[int]) -> Fit:
    """What a few ranks of the side agree on."""
    ranks = [rank for rank in sorted(side)[: policy.WITNESSES] if rank in entries]
    fits = {fit_of(own_keys(job.ranks[rank].calls.history, entries[rank])) for rank in ranks}
    if fits == set(OFF_PATTERN):
        return Fit.DEPARTS
    return fits.pop() if len(fits) == 1 else Fit.UNKNOWN


def size_fit(calls: CallLog, entry: Collective) -> Fit:
    """Whether this call has always had the size and type that it has now."""
    operation = entry.operation
    earlier = [
        signature(other.operation)
        for other in calls.history
        if other.id < entry.id
        and (other.operation.group, other.operation.op) == (operation.group, operation.op)
        and other.operation.path == operation.path
    ]
    if len(earlier) < 2:
        return Fit.UNKNOWN
    if signature(operation) in earlier:
        return Fit.KEEPS
    return Fit.DEPARTS if len(set(earlier)) <= len(earlier) // 2 else Fit.UNKNOWN


def _numbered_keys(calls: CallLog, group: GroupId, until: int) -> dict[int, Key]:
    return {
        entry.seq: call_key(entry)
        for entry in calls.history
        if entry.seq <= until and calls.is_numbered_in(group, entry)
    }


def first_parting(
    job: JobState, group: GroupId, sides: Sequence[Sequence[int]], seq: int
) -> tuple[int, dict[int, Collective]] | None:
    """An earlier collective from which two sides have been out of step, and their entries there."""
    if len(sides) != 2:
        return None
    first, second = (_numbered_keys(job.ranks[side[0]].calls, group, seq) for side in sides)
    parting = find_shift(first, second)
    if parting is None or parting >= seq:
        return None
    entries = {}
    for side, keys in zip(sides, (first, second), strict=True):
        for rank in side[: policy.MOST_CHECKED]:
            entry = job.ranks[rank].calls.entry_at(group, parting)
            if entry is not None and call_key(entry) != keys[parting]:
                return None
            if entry is not None:
                entries[rank] = entry
    return parting, entries
