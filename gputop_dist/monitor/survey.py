"""Finds the events of a whole recording, a little at a time."""

from collections.abc import Iterator

from gputop_dist.model.view import Mark, Run, View

# A warning that comes and goes is one event.
_SAME_WARNING_SECONDS = 300.0


class Survey:
    def __init__(self, views: Iterator[View], start: float, end: float) -> None:
        self._views = views
        self._start, self._end, self._read_to = start, end, start
        self._marks: list[Mark] = []
        self._identity: object = None
        self._warned_at: dict[object, float] = {}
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
        if view.verdict.identity != self._identity:
            self._identity = view.verdict.identity
            self._marks.append(Mark(now, view.verdict.status))
        for finding in view.assessment.findings:
            key = finding.kind, finding.ranks
            if now - self._warned_at.get(key, -float("inf")) > _SAME_WARNING_SECONDS:
                self._marks.append(Mark(now, None))
            self._warned_at[key] = now
