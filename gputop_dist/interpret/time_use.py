"""A rank's recent profiles and progress, added up."""

from collections import Counter, deque

from gputop_dist.model.profile import PARTS, Profile, Progress, Spot, TimeUse, seconds_by_spot

_WINDOW_SECONDS = 30.0
# Where many ranks share the budget, the window grows until it holds this many.
_WANTED_SAMPLES, _LONGEST_WINDOW_SECONDS = 400, 120.0
# With this many, a share is within 10 points of the truth 19 times in 20.
_LEAST_SAMPLES = 100
# Long enough to take in evaluations and checkpoints.
_FORECAST_SECONDS, _LEAST_FORECAST_SECONDS = 600.0, 3.0


class RecentTime:
    __slots__ = ("commonest", "use")

    def __init__(self) -> None:
        self.use: TimeUse | None = None
        self.commonest: Spot | None = None
        """Of the last profile."""

    def note(self, profile: Profile) -> None:
        before = self.use.profiles if self.use else ()
        if not profile.is_after(before[-1] if before else None):
            return
        kept, samples = [profile], profile.samples
        for earlier in reversed(before):
            age = profile.until - earlier.until + earlier.seconds / 2
            if age > (_WINDOW_SECONDS if samples >= _WANTED_SAMPLES else _LONGEST_WINDOW_SECONDS):
                break
            kept.append(earlier)
            samples += earlier.samples
        seconds = dict.fromkeys(PARTS, 0.0)
        for spot, spent in seconds_by_spot(kept).items():
            seconds[spot.part] += spent
        total, shares = sum(seconds.values()), None
        if samples >= _LEAST_SAMPLES and total > 0:
            shares = {part: spent / total for part, spent in seconds.items()}
        self.use = TimeUse(tuple(reversed(kept)), samples, total, shares)
        self.commonest = _commonest(profile)


def _commonest(profile: Profile) -> Spot | None:
    """The commonest part first: a forward pass has many lines, and a wait has one."""
    parts: Counter[str] = Counter()
    spots: Counter[Spot] = Counter()
    for spot, count in profile.counts:
        parts[spot.part] += count
        spots[spot.outlined] += count
    return max(spots, key=lambda spot: (parts[spot.part], spots[spot]), default=None)


class Forecast:
    """When the run will end, at the rate at which its share that is done has grown."""

    __slots__ = ("_last", "_points", "ends_at")

    def __init__(self) -> None:
        self._last: float | None = None
        self._points: deque[tuple[float, float]] = deque()
        self.ends_at: float | None = None

    def note(self, progress: Progress, now: float) -> None:
        done, last, points = progress.done, self._last, self._points
        if done is None or done == last:
            return
        self._last = done
        if last is None or done < last:
            # Only a rise is dated: the first figure may be as old as an epoch.
            points.clear()
            self.ends_at = None
            return
        if not points or now - points[-1][0] > _FORECAST_SECONDS / 20:
            points.append((now, done))
        while len(points) > 2 and now - points[1][0] > _FORECAST_SECONDS:
            points.popleft()
        seconds, gained = now - points[0][0], done - points[0][1]
        if seconds >= _LEAST_FORECAST_SECONDS and gained > 0:
            self.ends_at = now + (1 - done) * seconds / gained
