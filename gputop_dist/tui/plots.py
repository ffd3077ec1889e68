"""The plots of a healthy job. To move them with every sample would double the screen's CPU."""

from gputop_dist.model.curve import Curves
from gputop_dist.model.view import View
from gputop_dist.report.plot import watched_plots
from gputop_dist.report.spans import Line

_MOVE_SECONDS = 4.0


class SlowPlots:
    def __init__(self) -> None:
        self._curves, self._time = Curves(), 0.0
        self._drawn: dict[object, list[Line]] = {}

    def take(self, view: View) -> None:
        """A replay's plots move at once, as its time is the user's choice."""
        now, labels = view.snapshot.time, view.curves.job.keys()
        is_recent = 0 <= now - self._time < _MOVE_SECONDS and not view.run
        if not is_recent or labels != self._curves.job.keys():
            self._curves, self._time, self._drawn = view.curves, now, {}

    def lines(self, whole: bool, width: int, height: int) -> list[Line]:
        if (key := (whole, width, height)) not in self._drawn:
            self._drawn = {key: watched_plots(self._curves, self._time, *key)}
        return self._drawn[key]
