"""Tells a figure that keeps growing towards its limit from a sawtooth or a plateau."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from gputop_dist.diagnosis import policy
from gputop_dist.model.findings import Growth

Holdings = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""Ranks, their own memory, and their workers'. In columns, as each host keeps dozens."""


def no_holdings() -> Holdings:
    return (), (), ()


class _Bucket(Struct, gc=False):
    start: float
    low: int
    high: int
    holdings: Holdings


class _Scale(Struct, gc=False):
    """The figure's lows and highs over stretches of one length."""

    seconds: float
    current: _Bucket
    whole: tuple[_Bucket, ...] = ()
    rate: float | None = None
    """If the whole buckets climb steadily."""
    climbed_to: int = 0
    turned_at: int = 0
    """The highest level to which it has climbed steadily, only to come well down again."""
    teeth: int = 0

    def begin(self, bucket: _Bucket) -> None:
        self.whole, self.current = (*self.whole, self.current)[-policy.TREND_BUCKETS :], bucket
        self.rate = _steady_rate(self.whole)

    def turn(self, peak: int) -> None:
        """A peak that was reached in a jump, or at another pace, excuses no later climb."""
        if self.climbed_to >= policy.TREND_TURN * peak:
            self.turned_at, self.teeth = max(self.turned_at, peak), self.teeth + 1
        self.climbed_to = 0


def _steady_rate(whole: Sequence[_Bucket]) -> float | None:
    if len(whole) < policy.TREND_BUCKETS or whole[-1].low <= whole[-2].low:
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


class Series(Struct, gc=False):
    """One figure, at several time scales."""

    is_exact: bool = False
    scales: Sequence[float] = policy.TREND_BUCKET_SECONDS
    _scales: tuple[_Scale, ...] = ()
    _peak: int = 0
    """Since it last came well down."""

    def climbs(
        self, time: float, used: int, holdings: Callable[[], Holdings] = no_holdings
    ) -> list[Climb]:
        if not self._scales:
            held = holdings()
            self._scales = tuple(_Scale(s, _Bucket(time, used, used, held)) for s in self.scales)
        has_turned, found = used < policy.TREND_TURN * self._peak, []
        for scale in self._scales:
            current = scale.current
            if time - current.start >= scale.seconds:
                scale.begin(current := _Bucket(time, used, used, holdings()))
            elif used < current.low:
                current.low = used
            elif used > current.high:
                current.high = used
            if has_turned:
                scale.turn(self._peak)
            elif scale.rate and current.low >= scale.whole[-1].low:
                scale.climbed_to = max(scale.climbed_to, used)
                first, last = scale.whole[0], scale.whole[-1]
                teeth = scale.teeth if last.high < scale.turned_at else 0
                seconds = current.start - first.start
                found.append(Climb(scale.rate, seconds, last.high, teeth, first.holdings))
        if has_turned or used > self._peak:
            self._peak = used
        return found

    def add(
        self, time: float, used: int, limit: int, holdings: Callable[[], Holdings] = no_holdings
    ) -> tuple[Growth, Holdings] | None:
        """Growth that will reach the limit, with the holdings from when it began."""
        for climb in self.climbs(time, used, holdings):
            if growth := _growth(climb, used, limit, self.is_exact):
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
