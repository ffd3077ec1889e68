"""The largest sudden rise of host memory that a job has shown."""

from collections import deque
from typing import NamedTuple

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.resources.series import Holdings


class Rise(NamedTuple):
    size: int
    time: float
    before: Holdings
    after: Holdings


class _Level(NamedTuple):
    time: float
    used: int
    held: int
    holdings: Holdings


class Rises:
    def __init__(self) -> None:
        self._lows: deque[_Level] = deque()
        """Recent levels that no later one is below, so the first is the lowest."""
        self.largest: Rise | None = None

    def add(self, time: float, used: int, holdings: Holdings) -> None:
        level, lows = _Level(time, used, sum(map(sum, holdings.values())), holdings), self._lows
        # The sample before always counts, however long the interval is.
        while len(lows) > 1 and time - lows[0].time > policy.RISE_SECONDS:
            lows.popleft()
        if lows:
            # The first figure counts other programs too, and the second counts shared pages twice.
            size = min(used - lows[0].used, level.held - lows[0].held)
            if size > (self.largest.size if self.largest else policy.LEAST_GROWTH):
                self.largest = Rise(size, time, lows[0].holdings, holdings)
        while lows and lows[-1].used >= used:
            lows.pop()
        lows.append(level)
