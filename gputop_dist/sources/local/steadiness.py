"""Whether a job has kept one pace for so long that a few samples a second describe it."""

from collections.abc import Hashable
from typing import NamedTuple

from gputop_dist.model.snapshot import RankSample

# The first shares of time are made of this long a watch, so it is sampled at the full rate.
_STEADY_SECONDS = 30.0
# Over a shorter stretch, the error in dating a step would look like a change.
_STRETCH_SECONDS = 4.0
# The warning of a slowdown begins at 1.5, and then has to have its samples.
_CHANGE_RATIO = 1.3


class _Count(NamedTuple):
    counter: Hashable
    value: int
    at: float


class Steadiness:
    def __init__(self) -> None:
        self._first = self._last = _Count(None, 0, 0.0)

    def after_look(self, sample: RankSample) -> bool:
        first, last, count = self._first, self._last, _count_of(sample)
        usual = (last.at - first.at) / (last.value - first.value) if last != first else None
        is_overdue = sample.seen_at - count.at > 2 * (usual or 0.0) + _STRETCH_SECONDS
        if count.counter != last.counter or count.value < last.value or (usual and is_overdue):
            self._first = self._last = count
        elif count.value > last.value and count.at - last.at >= _STRETCH_SECONDS:
            pace, self._last = (count.at - last.at) / (count.value - last.value), count
            if usual and max(pace / usual, usual / pace) > _CHANGE_RATIO:
                self._first = count
        return self._last.at - self._first.at >= _STEADY_SECONDS


def _count_of(sample: RankSample) -> _Count:
    """Return the rank's steps, or its collectives where no steps are counted."""
    if steps := sample.profile and sample.profile.steps:
        return _Count((sample.pid, steps.series), steps.count, steps.at)
    calls = sum((group.issued or 0) + group.p2p_count for group in sample.groups)
    return _Count(sample.pid, calls, sample.still_since)
