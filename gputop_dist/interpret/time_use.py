"""A rank's recent profiles and progress, added up."""

from functools import lru_cache

from msgspec import Struct

from gputop_dist.model.profile import PARTS, Counts, Part, Profile, Progress, Spot, TimeUse

_WINDOW_SECONDS = 30.0
# Where many ranks share the budget, the window grows until it holds this many.
_WANTED_SAMPLES, _LONGEST_WINDOW_SECONDS = 400, 120.0
# With this many, a share is within 10 points of the truth 19 times in 20.
_LEAST_SAMPLES = 100
# Long enough to take in evaluations and checkpoints.
_FORECAST_SECONDS, _LEAST_FORECAST_SECONDS = 600.0, 3.0
_NO_TIME = (0,) * len(PARTS)


class _Tally(Struct, frozen=True, gc=False):
    samples: int
    by_part: tuple[tuple[int, int], ...]
    """By its place in PARTS."""
    commonest: Spot | None


class RecentTime:
    __slots__ = ("_microseconds", "commonest", "use")

    def __init__(self) -> None:
        self._microseconds: tuple[int, ...] = _NO_TIME
        self.use: TimeUse | None = None
        self.commonest: Spot | None = None
        """Of the last profile."""

    def note(self, profile: Profile) -> None:
        use = self.use
        profiles: tuple[Profile, ...]
        if use is None:
            profiles, samples = (profile,), 0
        elif profile.is_after(use.profiles[-1]):
            profiles, samples = (*use.profiles, profile), use.samples
        else:
            return
        spent, tally = list(self._microseconds), _tally(profile.counts)
        _add(spent, tally, profile.seconds, 1)
        samples += tally.samples
        while len(profiles) > 1:
            oldest = profiles[0]
            age = profile.until - oldest.until + oldest.seconds / 2
            if age <= _WINDOW_SECONDS:
                break
            old = _tally(oldest.counts)
            if age <= _LONGEST_WINDOW_SECONDS and samples - old.samples < _WANTED_SAMPLES:
                break
            _add(spent, old, oldest.seconds, -1)
            profiles, samples = profiles[1:], samples - old.samples
        total, shares = sum(spent), None
        if samples >= _LEAST_SAMPLES and total > 0:
            shares = dict(zip(PARTS, [own / total for own in spent], strict=True))
        self._microseconds, self.commonest = tuple(spent), tally.commonest
        self.use = TimeUse(profiles, samples, total / 1e6, shares)


def _add(spent: list[int], tally: _Tally, seconds: float, sign: int) -> None:
    """Whole microseconds leave no rest when taken away again."""
    each = sign * round(1e6 * seconds / (tally.samples or 1))
    for at, count in tally.by_part:
        spent[at] += count * each


@lru_cache(maxsize=1024)
def _tally(counts: Counts) -> _Tally:
    """A large job's profiles are a few samples over a few parts, so many ranks' are the same."""
    parts: dict[Part, int] = {}
    spots: dict[Spot, int] = {}
    for spot, count in counts:
        parts[spot.part], spot = parts.get(spot.part, 0) + count, spot.outlined
        spots[spot] = spots.get(spot, 0) + count
    # The commonest part first: a forward pass has many lines, and a wait has one.
    commonest = max(spots, key=lambda spot: (parts[spot.part], spots[spot]), default=None)
    by_part = tuple((PARTS.index(part), count) for part, count in parts.items())
    return _Tally(sum(parts.values()), by_part, commonest)


class Forecast:
    """When the run will end, at the rate at which its share that is done has grown."""

    __slots__ = ("_last", "_points", "ends_at")

    def __init__(self) -> None:
        self._last: float | None = None
        self._points: tuple[tuple[float, float], ...] = ()
        self.ends_at: float | None = None

    def note(self, progress: Progress, now: float) -> None:
        done, last, points = progress.done, self._last, self._points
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
