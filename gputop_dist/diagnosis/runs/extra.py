"""On which ranks, and at which lines, the slower of two runs spends its extra time."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.runs.lines import line_of, moved_lines
from gputop_dist.model.code import Frame
from gputop_dist.model.comparison import ExtraTime
from gputop_dist.model.profile import Part, Spot
from gputop_dist.model.run_summary import RankTime

# One rank's slowness shows on the others as a wait, which on a GPU may fall in any later part.
_CAUSES_FIRST: tuple[tuple[Part, ...], ...] = (
    ("data", "checkpoint", "compile", "gc", "other"),
    ("forward", "backward", "optimizer"),
    ("gpu",),
    ("communication",),
)


class Step(NamedTuple):
    """One rank's mean step, or that of several."""

    seconds: float
    by_spot: dict[Spot, float]
    samples: float

    def at(self, is_wanted: Callable[[Spot], bool]) -> float:
        return sum(spent for spot, spent in self.by_spot.items() if is_wanted(spot))

    def chance(self, spent: float) -> float:
        """Return the standard error of a time that was found by sampling."""
        share = min(1.0, spent / self.seconds)
        return self.seconds * math.sqrt(max(share * (1 - share), 1 / self.samples) / self.samples)


def steps_of(times: Mapping[int, RankTime], seconds: float, with_pauses: bool) -> dict[int, Step]:
    steps = {}
    for rank, own in times.items():
        if total := sum(own.seconds.values()):
            kept = (item for item in own.seconds.items() if with_pauses or not item[0].is_pause)
            steps[rank] = Step(seconds, {s: seconds * t / total for s, t in kept}, own.samples)
    return steps


def mean_step(steps: Sequence[Step]) -> Step:
    """Ranks are sampled at the same moments and move together, so more of them are no surer."""
    by_spot: dict[Spot, float] = defaultdict(float)
    for spot, spent in itertools.chain.from_iterable(step.by_spot.items() for step in steps):
        by_spot[spot] += spent / len(steps)
    return Step(steps[0].seconds, by_spot, fmean(step.samples for step in steps))


def slower_ranks(fast: Mapping[int, Step], slow: Mapping[int, Step], extra: float) -> list[int]:
    """Return the ranks whose own work explains the extra time, or none if all are alike."""
    usual = mean_step(list(fast.values()))
    # Among many ranks, some would pass a fixed test by chance.
    sureness = policy.SURE_ERRORS - 1 + math.sqrt(2 * math.log(len(slow)))
    for parts in map(frozenset, itertools.accumulate(_CAUSES_FIRST)):
        gains, named = {}, []
        for rank, step in slow.items():
            gains[rank], chance = _gain(fast.get(rank, usual), step, parts)
            if gains[rank] >= max(policy.SLOWDOWNS_PART * extra, sureness * chance):
                named.append(rank)
        rest = [gains[rank] for rank in gains.keys() - named]
        if (
            named
            and rest
            and fmean(rest) < policy.RESTS_PART * fmean(map(gains.__getitem__, named))
        ):
            return sorted(named)
        if fmean(gains.values()) >= policy.SLOWDOWNS_PART * extra:
            break
    return []


def _gain(fast: Step, slow: Step, parts: frozenset[Part]) -> tuple[float, float]:
    """Return it with its standard error."""
    before, now = (step.at(lambda spot: spot.part in parts) for step in (fast, slow))
    return now - before, math.hypot(fast.chance(before), slow.chance(now))


def extra_times(fast: Step, slow: Step, extra: float) -> list[ExtraTime]:
    moved = moved_lines(fast.by_spot, slow.by_spot)
    before: dict[Frame | None, dict[Spot, float]] = defaultdict(dict)
    now: dict[Frame | None, dict[Spot, float]] = defaultdict(dict)
    for spot, spent in fast.by_spot.items():
        if (line := line_of(spot)) is None or line in moved:
            before[line and moved[line]][spot] = spent
    for spot, spent in slow.by_spot.items():
        now[line_of(spot)][spot] = spent
    # Time that has only moved from one line to another is not extra.
    by_part = _gains(fast.by_spot, slow.by_spot, lambda spot: spot.part)
    least, found = policy.LEAST_EXTRA_PART * extra, []
    for line, spots in now.items():
        earlier, later = sum(before[line].values()), sum(spots.values())
        chance = math.hypot(fast.chance(earlier), slow.chance(later))
        gains = _gains(before[line], spots, lambda spot: spot.part)
        part = max((spot.part for spot in spots), key=gains.__getitem__)
        if later - earlier >= max(least, policy.SURE_ERRORS * chance) and by_part[part] >= least:
            inner = _inner(before[line], spots, later - earlier)
            found.append(ExtraTime(line, part, later - earlier, None if inner == line else inner))
    return sorted(found, key=lambda own: -own.seconds)[: policy.MOST_SITES]


def _gains(
    before: Mapping[Spot, float], now: Mapping[Spot, float], key: Callable[[Spot], Hashable]
) -> dict[Hashable, float]:
    gains: dict[Hashable, float] = defaultdict(float)
    for sign, side in ((-1, before), (1, now)):
        for spot, spent in side.items():
            gains[key(spot)] += sign * spent
    return gains


def _inner(before: Mapping[Spot, float], now: Mapping[Spot, float], gain: float) -> Frame | None:
    gains = _gains(before, now, lambda spot: spot.inner and spot.inner.named_code)
    code = max(gains, key=gains.__getitem__)
    inside = (spot for spot in now if spot.inner and spot.inner.named_code == code)
    spot = max(inside, key=now.__getitem__, default=None)
    return spot.inner if spot and gains[code] >= policy.EXCESS_PART * gain else None


def with_workers(found: Sequence[ExtraTime], times: Iterable[RankTime]) -> list[ExtraTime]:
    """Put the line that holds a loader's workers before the one at which their rank waits."""
    lines: Counter[Frame | None] = Counter()
    for spot, count in itertools.chain.from_iterable(own.workers.items() for own in times):
        lines[line_of(spot)] += count
    line, count = next(iter(lines.most_common(1)), (None, 0))
    if not line or count < max(policy.LEAST_LOOKS, policy.EXCESS_PART * lines.total()):
        return list(found)
    at = next((at for at, own in enumerate(found) if own.part == "data"), None)
    if at is None:
        return list(found)
    return [*found[:at], ExtraTime(line, "data", found[at].seconds, in_workers=True), *found[at:]]
