"""What the user looks at and has chosen. All pages share it, and it knows nothing of Textual."""

import time
from typing import Literal

from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed, Seekable
from gputop_dist.tui.plots import SlowPlots
from gputop_dist.tui.table_state import TableState

Place = Literal["alone", "owns the job", "among jobs"]
"""How the screen was come to, which decides what its keys for leaving do."""
WayOut = Literal["quit", "stop the job", "back to the jobs"]

_OVERDUE_SECONDS = 3.0


class Session:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.replay = feed if isinstance(feed, Seekable) else None
        self.table = TableState()
        self.latest: View | None = None
        self.shown: View | None = None
        self.plots = SlowPlots()
        self.is_paused = False
        self.compares = False
        self.unfolds = False
        self.plots_whole = False
        self.is_selecting = False
        self._arrived_at = time.monotonic()

    @property
    def chosen(self) -> RankSample | None:
        return self.table.chosen.samples[0] if self.table.chosen else None

    @property
    def mode(self) -> str:
        if self.replay:
            return "PLAYING" if self.replay.playing else "REPLAY"
        return "PAUSED" if self.is_paused else ""

    @property
    def is_live(self) -> bool:
        snapshot = self.latest.snapshot if self.latest else None
        is_over = snapshot and (snapshot.job.ended or not snapshot.coverage.over_time)
        return not (self.replay or is_over)

    @property
    def overdue(self) -> float | None:
        """The age of the last sample, once the next should have come."""
        age = time.monotonic() - self._arrived_at
        return age if self.latest and self.is_live and age > _OVERDUE_SECONDS else None

    def take(self, view: View) -> None:
        self.latest, self._arrived_at = view, time.monotonic()
        if not self.is_paused or view.answers_request:
            self._show(view)

    def _show(self, view: View) -> None:
        self.shown = view
        self.plots.take(view)
        self.arrange()

    def arrange(self) -> None:
        if self.shown:
            self.table.arrange(self.shown)

    def toggle_pause(self) -> None:
        if self.replay:
            self.replay.play(not self.replay.playing)
            return
        self.is_paused = not self.is_paused
        if self.latest and not self.is_paused:
            self._show(self.latest)

    def seek_by(self, seconds: float) -> None:
        if self.replay and self.shown:
            self.replay.seek(self.shown.snapshot.time + seconds)

    def seek_event(self, direction: int) -> bool:
        """Past the last it goes round to the first. False if none is known."""
        run = self.shown.run if self.shown else None
        times = [mark.time for mark in run.events][::direction] if run else []
        if self.replay and self.shown and times:
            now = self.shown.snapshot.time
            self.replay.seek(next((t for t in times if direction * (t - now) > 0), times[0]))
        return bool(times)
