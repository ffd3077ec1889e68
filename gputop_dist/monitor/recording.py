"""The output that records every sample."""

from gputop_dist.model.view import View
from gputop_dist.monitor.outputs import Output
from gputop_dist.sources.recording.writer import Recorder


class RecordingOutput(Output):
    wants_provisional = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def observe(self, view: View) -> None:
        troubled = view.verdict.status not in ("healthy", "starting")
        self._recorder.add(view.snapshot, whole=troubled or view.assessment.urgent)
        self.problem = self._recorder.problem

    def close(self) -> None:
        self._recorder.close()
