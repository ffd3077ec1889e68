"""Tells a figure that keeps growing towards its limit from a sawtooth or a plateau."""

import itertools
from collections.abc import Callable

from gputop_dist.diagnosis import policy
from gputop_dist.model.findings import Growth

Holdings = dict[int, tuple[int, int]]
"""By rank: its own memory, and its workers'."""


class _Bucket:
    __slots__ = ("high", "holdings", "low", "start")

    def __init__(self, start: float, used: int, holdings: Holdings) -> None:
        self.start, self.low, self.high, self.holdings = start, used, used, holdings


class Series:
    """The lows and highs of one figure, at several time scales."""

    def __init__(self) -> None:
        self._scales: list[list[_Bucket]] = [[] for _ in policy.TREND_BUCKET_SECONDS]
        self._used = 0
        self._peak = 0
        self._turned_at = 0
        """The highest level from which it has come well down again."""

    def add(self, time: float, used: int, holdings: Callable[[], Holdings] = dict) -> None:
        self._used, self._peak = used, max(self._peak, used)
        if used < policy.TREND_TURN * self._peak:
            self._turned_at = self._peak
        for seconds, buckets in zip(policy.TREND_BUCKET_SECONDS, self._scales, strict=True):
            if not buckets or time - buckets[-1].start >= seconds:
                buckets.append(_Bucket(time, used, holdings()))
                del buckets[: -policy.TREND_BUCKETS - 1]
            elif used < buckets[-1].low:
                buckets[-1].low = used
            elif used > buckets[-1].high:
                buckets[-1].high = used

    def growth(self, limit: int) -> tuple[Growth, Holdings] | None:
        """With the holdings from when it began."""
        for buckets in self._scales:
            whole = buckets[:-1]
            if len(whole) < policy.TREND_BUCKETS or buckets[-1].low < whole[-1].low:
                continue
            rises = [min(b.low - a.low, b.high - a.high) for a, b in itertools.pairwise(whole)]
            watched = buckets[-1].start - whole[0].start
            mean = sum(rises) / len(rises)
            levels_off = rises[-1] < policy.TREND_LEVELLING * mean
            if min(rises) <= 0 or levels_off or whole[-1].high < self._turned_at:
                continue
            rate = sum(rises) / (whole[-1].start - whole[0].start)
            left = max(0, limit - max(self._used, whole[-1].high)) / rate
            serious = self._used >= policy.SERIOUS_SHARE * limit or left < policy.IMMINENT_SECONDS
            if left < policy.TREND_HORIZON * watched and (
                serious or watched > policy.LONG_WATCH_SECONDS
            ):
                return Growth(self._used, limit, rate, left), whole[0].holdings
        return None
