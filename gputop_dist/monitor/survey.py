"""Finds the events of a whole recording, a little at a time."""

from collections.abc import Iterator

from gputop_dist.model.view import Event, Run, View


class Survey:
    def __init__(self, views: Iterator[View], start: float, end: float) -> None:
        self._views = views
        self._start, self._end, self._read_to = start, end, start
        self._marks: list[Event] = []
        self.is_done = False

    @property
    def run(self) -> Run:
        return Run(self._start, self._end, self._read_to, tuple(self._marks))

    def step(self) -> None:
        view = next(self._views, None)
        if view is None:
            self.is_done, self._read_to = True, self._end
            return
        self._read_to = now = view.snapshot.time
        self._marks += (event for event in view.events if event.time == now)
