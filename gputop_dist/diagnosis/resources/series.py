"""Tells a figure that keeps growing towards its limit from a sawtooth or a plateau."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_dist.diagnosis import policy
from gputop_dist.model.findings import Growth

Holdings = dict[int, tuple[int, int]]
"""By rank: its own memory, and its workers'."""


class _Bucket:
    __slots__ = ("high", "holdings", "low", "start")

    def __init__(self, start: float, used: int, holdings: Holdings) -> None:
        self.start, self.low, self.high, self.holdings = start, used, used, holdings


class _Scale:
    """The figure's lows and highs over stretches of one length."""

    __slots__ = ("buckets", "climbed_to", "seconds", "teeth", "turned_at")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.buckets: list[_Bucket] = []
        self.climbed_to = 0
        self.turned_at = 0
        """The highest level to which it has climbed steadily, only to come well down again."""
        self.teeth = 0

    def add(self, time: float, used: int, holdings: Callable[[], Holdings]) -> None:
        buckets = self.buckets
        if not buckets or time - buckets[-1].start >= self.seconds:
            buckets.append(_Bucket(time, used, holdings()))
            del buckets[: -policy.TREND_BUCKETS - 1]
        elif used < buckets[-1].low:
            buckets[-1].low = used
        elif used > buckets[-1].high:
            buckets[-1].high = used

    def turn(self, peak: int) -> None:
        """A peak that was reached in a jump, or at another pace, excuses no later climb."""
        if self.climbed_to >= policy.TREND_TURN * peak:
            self.turned_at, self.teeth = max(self.turned_at, peak), self.teeth + 1
        self.climbed_to = 0

    def steady_rate(self) -> float | None:
        whole = self.buckets[:-1]
        if len(whole) < policy.TREND_BUCKETS or self.buckets[-1].low < whole[-1].low:
            return None
        rises = [min(b.low - a.low, b.high - a.high) for a, b in itertools.pairwise(whole)]
        if min(rises) <= 0 or rises[-1] < policy.TREND_LEVELLING * sum(rises) / len(rises):
            return None
        return sum(rises) / (whole[-1].start - whole[0].start)


class Climb(NamedTuple):
    """Steady growth at one time scale."""

    rate: float
    seconds: float
    high: int
    teeth: int
    """How often it has come down again from this high or higher."""
    holdings: Holdings
    """From when it began."""


class Series:
    """One figure, at several time scales."""

    def __init__(
        self, is_exact: bool = False, scales: Sequence[float] = policy.TREND_BUCKET_SECONDS
    ) -> None:
        self._is_exact = is_exact
        self._scales = [_Scale(seconds) for seconds in scales]
        self._peak = 0
        """Since it last came well down."""

    def climbs(
        self, time: float, used: int, holdings: Callable[[], Holdings] = dict
    ) -> list[Climb]:
        has_turned, found = used < policy.TREND_TURN * self._peak, []
        for scale in self._scales:
            if has_turned:
                scale.turn(self._peak)
            scale.add(time, used, holdings)
            if not has_turned and (rate := scale.steady_rate()):
                scale.climbed_to = max(scale.climbed_to, used)
                first, *_, last, current = scale.buckets
                teeth = scale.teeth if last.high < scale.turned_at else 0
                found.append(
                    Climb(rate, current.start - first.start, last.high, teeth, first.holdings)
                )
        self._peak = used if has_turned else max(self._peak, used)
        return found

    def add(
        self, time: float, used: int, limit: int, holdings: Callable[[], Holdings] = dict
    ) -> tuple[Growth, Holdings] | None:
        """Growth that will reach the limit, with the holdings from when it began."""
        for climb in self.climbs(time, used, holdings):
            if growth := _growth(climb, used, limit, self._is_exact):
                return growth, climb.holdings
        return None


def _growth(climb: Climb, used: int, limit: int, is_exact: bool) -> Growth | None:
    left, watched = max(0, limit - max(used, climb.high)) / climb.rate, climb.seconds
    is_imminent = left < policy.IMMINENT_SECONDS
    # One tooth makes no sawtooth, so it is not trusted to the last moment.
    if climb.teeth > 1 or (climb.teeth and not is_imminent):
        return None
    is_serious = used >= policy.SERIOUS_SHARE * limit or is_imminent
    is_believed = left < policy.TREND_HORIZON * watched and (
        is_serious or watched > policy.LONG_WATCH_SECONDS
    )
    if is_believed or (is_exact and left < policy.LEAK_HORIZON_SECONDS):
        return Growth(used, limit, climb.rate, left, watched)
    return None
