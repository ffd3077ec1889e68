"""The output that records every sample."""

from gputop_dist.model.findings import CommunicationBound, RotatingStraggler, Straggler
from gputop_dist.model.view import View
from gputop_dist.monitor.outputs import Output
from gputop_dist.sources.recording.writer import Need, Recorder

_FROM_TIMED_CALLS = Straggler, RotatingStraggler, CommunicationBound


class RecordingOutput(Output):
    wants_provisional = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._read: set[tuple[int, int | None]] = set()

    def observe(self, view: View) -> None:
        self._recorder.add(view.snapshot, self._need(view))
        self.problem = self._recorder.problem

    def _need(self, view: View) -> Need:
        troubled = view.verdict.status not in ("healthy", "starting")
        # A first look at a ring goes far back, and the first warnings rest on that past.
        read = {(sample.rank, sample.pid) for sample in view.snapshot.ranks if sample.history}
        has_past, self._read = not read <= self._read, read
        if troubled or has_past or view.assessment.urgent:
            return "history"
        is_timed = any(isinstance(found, _FROM_TIMED_CALLS) for found in view.assessment.findings)
        has_exit = any(sample.exit for sample in view.snapshot.ranks)
        return "calls" if is_timed or has_exit else "progress"

    def close(self) -> None:
        self._recorder.close()
