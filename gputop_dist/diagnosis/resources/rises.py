"""The largest sudden rise of host memory that a job has shown."""

from typing import NamedTuple

from msgspec import Struct

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.resources.series import Holdings


class Rise(NamedTuple):
    size: int
    time: float
    before: Holdings
    after: Holdings


class _Level(Struct, frozen=True, gc=False):
    time: float
    used: int
    held: int
    holdings: Holdings


class Rises:
    __slots__ = ("_lows", "largest")

    def __init__(self) -> None:
        self._lows: list[_Level] = []
        """Recent levels that no later one is below, so the first is the lowest."""
        self.largest: Rise | None = None

    def add(self, time: float, used: int, holdings: Holdings) -> None:
        level, lows = _Level(time, used, sum(holdings[1]) + sum(holdings[2]), holdings), self._lows
        # The sample before always counts, however long the interval is.
        while len(lows) > 1 and time - lows[0].time > policy.RISE_SECONDS:
            del lows[0]
        if lows:
            # The first figure counts other programs too, and the second counts shared pages twice.
            size = min(used - lows[0].used, level.held - lows[0].held)
            if size > (self.largest.size if self.largest else policy.LEAST_GROWTH):
                self.largest = Rise(size, time, lows[0].holdings, holdings)
        while lows and lows[-1].used >= used:
            lows.pop()
        lows.append(level)
