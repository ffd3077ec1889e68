"""Whether run B's steps take longer than run A's, beyond what chance explains."""

import math
from typing import get_args

from msgspec.structs import replace

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.runs import extra
from gputop_dist.model.comparison import Change, Comparison
from gputop_dist.model.profile import PARTS, Shares, StepBasis
from gputop_dist.model.run_summary import Estimate, RunSummary


def compared(a: RunSummary, b: RunSummary) -> Comparison:
    shares = _shares(a), _shares(b)
    basis = next(
        (own for own in get_args(StepBasis) if own in a.step_times.keys() & b.step_times), None
    )
    if basis is None:
        return Comparison("unknown", shares)
    times = a.step_times[basis], b.step_times[basis]
    first, second = times[0].whole, times[1].whole
    unsure: Change = "unclear" if _is_large(first, second) else "same"
    unchanged = Comparison(unsure, shares, times, (first.mean, second.mean))
    # One long checkpoint makes a run's mean unsure, and the steps around it may still be plain.
    without_pauses = not _differ(first, second) and _differ(times[0].training, times[1].training)
    if without_pauses:
        first, second = times[0].training, times[1].training
    if not _differ(first, second):
        return unchanged
    change: Change = "slower" if second.mean > first.mean else "faster"
    found = Comparison(change, shares, times, (first.mean, second.mean), without_pauses)
    located = _located(found, a, b)
    # Runs of one job differ by a little all over. At one line, that little is a change.
    gap = abs(second.mean - first.mean)
    is_at_one_line = any(own.seconds >= policy.EXCESS_PART * gap for own in located.extra)
    return located if _is_large(first, second) or is_at_one_line else unchanged


def _is_large(one: Estimate, other: Estimate) -> bool:
    return _ratio(one, other) >= policy.CHANGE_RATIO


def _ratio(one: Estimate, other: Estimate) -> float:
    less, more = sorted((one.mean, other.mean))
    return more / less if less > 0 else 1.0


def _differ(one: Estimate, other: Estimate) -> bool:
    is_sure = abs(one.mean - other.mean) > policy.SURE_ERRORS * math.hypot(one.error, other.error)
    return is_sure and _ratio(one, other) >= policy.LEAST_CHANGE_RATIO


def _located(found: Comparison, a: RunSummary, b: RunSummary) -> Comparison:
    assert found.step_times and found.seconds
    runs = list(zip((a, b), found.step_times, strict=True))
    runs = runs if found.change == "slower" else runs[::-1]
    fast, slow = (
        extra.steps_of(run.time_by_rank, time.whole.mean, not found.without_pauses)
        for run, time in runs
    )
    if not (fast and slow):
        return found
    gap = abs(found.seconds[1] - found.seconds[0])
    named = extra.slower_ranks(fast, slow, gap)
    ranks = named or list(slow)
    earlier = [fast[rank] for rank in ranks if rank in fast] or list(fast.values())
    later = [slow[rank] for rank in ranks]
    places = extra.extra_times(extra.mean_step(earlier), extra.mean_step(later), gap)
    places = extra.with_workers(places, (runs[1][0].time_by_rank[rank] for rank in ranks))
    return replace(found, extra=tuple(places), ranks=tuple(named))


def _shares(run: RunSummary) -> Shares | None:
    if not (steps := extra.steps_of(run.time_by_rank, 1.0, with_pauses=True)):
        return None
    shares = dict.fromkeys(PARTS, 0.0)
    for spot, share in extra.mean_step(list(steps.values())).by_spot.items():
        shares[spot.part] += share
    return shares
