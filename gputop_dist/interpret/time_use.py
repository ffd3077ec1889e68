"""A rank's recent profiles and progress, added up."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from gputop_dist.model.profile import PARTS, Counts, Part, Profile, Progress, Spot, TimeUse

_WINDOW_SECONDS = 30.0
# Where many ranks share the budget, the window grows until it holds this many.
_WANTED_SAMPLES, _LONGEST_WINDOW_SECONDS = 400, 120.0
# With this many, a share is within 10 points of the truth 19 times in 20.
_LEAST_SAMPLES = 100
# Long enough to take in evaluations and checkpoints.
_FORECAST_SECONDS, _LEAST_FORECAST_SECONDS = 600.0, 1.5


class _Tally(NamedTuple):
    samples: int
    by_part: dict[Part, int]
    commonest: Spot | None


class RecentTime(Struct, gc=False):
    use: TimeUse | None = None
    commonest: Spot | None = None
    """Where the last profile found the rank most often."""
    _tallies: tuple[_Tally, ...] = ()

    def note(self, profile: Profile) -> None:
        if self.use and not profile.is_after(self.use.newest):
            return
        profiles = (*self.use.profiles, profile) if self.use else (profile,)
        tallies = (*self._tallies, _tally(profile.counts))
        samples = sum(tally.samples for tally in tallies)
        while len(profiles) > 1:
            age = profile.until - profiles[0].until + profiles[0].seconds / 2
            is_needed = samples - tallies[0].samples < _WANTED_SAMPLES
            if age <= (_LONGEST_WINDOW_SECONDS if is_needed else _WINDOW_SECONDS):
                break
            profiles, tallies, samples = profiles[1:], tallies[1:], samples - tallies[0].samples
        microseconds = dict.fromkeys(PARTS, 0)
        for own, tally in zip(profiles, tallies, strict=True):
            for part, count in tally.by_part.items():
                microseconds[part] += count * round(1e6 * own.seconds / tally.samples)
        total = sum(microseconds.values())
        is_enough = samples >= _LEAST_SAMPLES and total > 0
        shares = {part: own / total for part, own in microseconds.items()} if is_enough else None
        self._tallies, self.commonest = tallies, tallies[-1].commonest
        self.use = TimeUse(profiles, samples, total / 1e6, shares)


@lru_cache(maxsize=1024)
def _tally(counts: Counts) -> _Tally:
    """A large job's profiles are a few samples over a few parts, so many ranks' are the same."""
    parts, spots = Counter[Part](), Counter[Spot]()
    for spot, count in counts:
        parts[spot.part] += count
        spots[spot.outlined] += count
    # The commonest part comes first: a forward pass has many lines, and a wait has one.
    commonest = max(spots, key=lambda spot: (parts[spot.part], spots[spot]), default=None)
    return _Tally(parts.total(), +parts, commonest)


class Forecast(Struct, gc=False):
    """When the run will end, at the rate at which its share that is done has grown."""

    ends_at: float | None = None
    _last: float | None = None
    _points: tuple[tuple[float, float], ...] = ()

    def note(self, progress: Progress, seen_at: float) -> None:
        done, last, points = progress.done, self._last, self._points
        now = progress.read_at or seen_at
        if done is None or done == last:
            return
        self._last = done
        if last is None or done < last:
            # Only a rise is dated: the first figure may be as old as an epoch.
            self._points, self.ends_at = (), None
            return
        if not points or now - points[-1][0] > _FORECAST_SECONDS / 20:
            points += ((now, done),)
        while len(points) > 2 and now - points[1][0] > _FORECAST_SECONDS:
            points = points[1:]
        self._points = points
        seconds, gained = now - points[0][0], done - points[0][1]
        if seconds >= _LEAST_FORECAST_SECONDS and gained > 0:
            self.ends_at = now + (1 - done) * seconds / gained
