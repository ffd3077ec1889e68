"""A rank's recent profiles and progress, added up."""

from gputop_dist.model.profile import PARTS, Profile, Progress, Spot, TimeUse

_WINDOW_SECONDS = 30.0
# Where many ranks share the budget, the window grows until it holds this many.
_WANTED_SAMPLES, _LONGEST_WINDOW_SECONDS = 400, 120.0
# With this many, a share is within 10 points of the truth 19 times in 20.
_LEAST_SAMPLES = 100
# Long enough to take in evaluations and checkpoints.
_FORECAST_SECONDS, _LEAST_FORECAST_SECONDS = 600.0, 3.0


class RecentTime:
    __slots__ = ("_microseconds", "commonest", "use")

    def __init__(self) -> None:
        self._microseconds = dict.fromkeys(PARTS, 0)
        self.use: TimeUse | None = None
        self.commonest: Spot | None = None
        """Of the last profile."""

    def note(self, profile: Profile) -> None:
        profiles, samples = (self.use.profiles, self.use.samples) if self.use else ((), 0)
        if not profile.is_after(profiles[-1] if profiles else None):
            return
        profiles, samples = (*profiles, profile), samples + self._add(profile, 1)
        while len(profiles) > 1:
            oldest = profiles[0]
            age = profile.until - oldest.until + oldest.seconds / 2
            if age <= _WINDOW_SECONDS or (
                age <= _LONGEST_WINDOW_SECONDS and samples - oldest.samples < _WANTED_SAMPLES
            ):
                break
            profiles, samples = profiles[1:], samples - self._add(oldest, -1)
        total, shares = sum(self._microseconds.values()), None
        if samples >= _LEAST_SAMPLES and total > 0:
            shares = {part: spent / total for part, spent in self._microseconds.items()}
        self.use = TimeUse(profiles, samples, total / 1e6, shares)
        self.commonest = _commonest(profile)

    def _add(self, profile: Profile, sign: int) -> int:
        """Returns its number of samples. Whole microseconds leave no rest when taken away again."""
        samples = profile.samples
        each = sign * round(1e6 * profile.seconds / (samples or 1))
        for spot, count in profile.counts:
            self._microseconds[spot.part] += count * each
        return samples


def _commonest(profile: Profile) -> Spot | None:
    """The commonest part first: a forward pass has many lines, and a wait has one."""
    parts: dict[str, int] = {}
    spots: dict[Spot, int] = {}
    for spot, count in profile.counts:
        parts[spot.part], spot = parts.get(spot.part, 0) + count, spot.outlined
        spots[spot] = spots.get(spot, 0) + count
    return max(spots, key=lambda spot: (parts[spot.part], spots[spot]), default=None)


class Forecast:
    """When the run will end, at the rate at which its share that is done has grown."""

    __slots__ = ("_last", "_points", "ends_at")

    def __init__(self) -> None:
        self._last: float | None = None
        self._points: list[tuple[float, float]] = []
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
            del points[0]
        seconds, gained = now - points[0][0], done - points[0][1]
        if seconds >= _LEAST_FORECAST_SECONDS and gained > 0:
            self.ends_at = now + (1 - done) * seconds / gained
