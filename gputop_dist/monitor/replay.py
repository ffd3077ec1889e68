"""Plays a recording through the ordinary diagnosis, with seeking."""

import bisect
import contextlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop_dist.errors import UserError
from gputop_dist.model.findings import Finding, RecordingCut, RecordingDamaged
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.verdict import EndIsLost, Verdict
from gputop_dist.model.view import View
from gputop_dist.monitor.history import History
from gputop_dist.monitor.survey import Survey
from gputop_dist.probes.linux.procfs import boot_id
from gputop_dist.report.explain.verdicts import explain
from gputop_dist.sources.recording.reader import Recording

# Diagnosis has a memory, so a jump starts this much earlier: more than its longest threshold.
WARM_UP_SECONDS = 900.0
_LONGEST_PAUSE = 2.0
_SURVEY_SECONDS = 0.5
# To diagnose this many samples of ranks takes a minute or two. A sample costs a few ranks more.
_MOST_RANK_SAMPLES, _RANKS_A_SAMPLE, _STRETCH_SAMPLES = 600_000, 4, 600


class Replay:
    def __init__(self, recording: Recording, hang_after: float | None) -> None:
        self._recording = recording
        self._hang_after = recording.about.hang_after if hang_after is None else hang_after
        self._times = [place.time for place in recording.samples]
        self._wake = threading.Event()
        self._stopped = False
        self._goal: float | None = self._times[-1]
        self.playing = False

    def all_views(self, start: int = 0) -> Iterator[tuple[int, View]]:
        history, previous = History(self._hang_after), None
        for index, snapshot in self._recording.snapshots(start):
            if previous:
                yield previous
            previous = index, history.view_of(snapshot)
        if previous is None:
            problem = f"{self._recording.path} is damaged, and holds no whole sample"
            raise UserError(problem, "try another recording")
        yield previous[0], self._at_the_end(*previous)

    @property
    def sample_count(self) -> int:
        return len(self._times)

    def sweep(self) -> Iterator[tuple[int, View]]:
        """Yield all views in order, or of a very long recording evenly spread stretches."""
        tail = self._warm_up_from(self.sample_count - 1)
        ends = itertools.islice(self._recording.snapshots(tail), 1)
        ranks = max((snapshot.job.world_size or 0 for _, snapshot in ends), default=0)
        affordable = _MOST_RANK_SAMPLES // (ranks + _RANKS_A_SAMPLE)
        if self.sample_count <= affordable or not tail:
            yield from self.all_views()
            return
        count, done = affordable // _STRETCH_SAMPLES, -1
        for start in (*(tail * at // count for at in range(count)), tail):
            with contextlib.suppress(UserError):  # All from there on is damaged.
                length = None if start == tail else _STRETCH_SAMPLES
                for index, view in itertools.islice(self.all_views(start), length):
                    if index > done:
                        yield (done := index), view

    def last_view(self) -> View:
        start = self._warm_up_from(len(self._times) - 1)
        try:
            return _last(self.all_views(start))
        except UserError:
            return _last(self.all_views())

    def seek(self, moment: float) -> None:
        self._goal = moment
        self._wake.set()

    def play(self, playing: bool) -> None:
        self.playing = playing
        self._wake.set()

    def request_stacks(self, native: bool = False) -> None:
        """A recording has those that it has."""

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def views(self) -> Iterator[View]:
        """It opens at the end, which is what one comes to see, and waits there."""
        ahead: Iterator[tuple[int, View]] = iter(())
        index, view = len(self._times), None
        survey = Survey((view for _, view in self.all_views()), self._times[0], self._times[-1])
        due = 0.0
        while not self._stopped:
            self._wake.clear()
            goal, self._goal = self._goal, None
            wanted = index + 1 if self.playing and time.monotonic() >= due else index
            before = index
            if goal is not None:
                wanted = max(0, bisect.bisect_right(self._times, goal) - 1)
                start = self._warm_up_from(wanted)
                if not start <= index <= wanted:
                    ahead, index = self.all_views(start), -1
            while index < wanted and self._goal is None and (found := next(ahead, None)):
                index, view = found
            self.playing &= index < len(self._times) - 1
            if view is not None and self._goal is None:
                yield replace(view, run=survey.run)
            if index != before:
                gap = self._times[min(index + 1, len(self._times) - 1)] - self._times[index]
                due = time.monotonic() + min(gap, _LONGEST_PAUSE)
            self._spend(survey, max(0.0, due - time.monotonic()) if self.playing else None)

    def _spend(self, survey: Survey, seconds: float | None) -> None:
        """The time until the next view goes into the survey. A key ends it."""
        if survey.is_done:
            self._wake.wait(seconds)
            return
        until = time.monotonic() + (_SURVEY_SECONDS if seconds is None else seconds)
        while not (survey.is_done or self._wake.is_set()) and time.monotonic() < until:
            survey.step()

    def _warm_up_from(self, index: int) -> int:
        return min(index, bisect.bisect_left(self._times, self._times[index] - WARM_UP_SECONDS))

    def _at_the_end(self, index: int, view: View) -> View:
        recording, findings = self._recording, list[Finding]()
        lost_its_end = recording.lost_its_end or index < len(self._times) - 1
        if recording.is_damaged:
            findings.append(RecordingDamaged(lost_its_end))
        if not (recording.is_complete or view.snapshot.job.ended or lost_its_end):
            findings.append(self._cut(view.snapshot))
        # An alarm stands as of its time. That all was well then says nothing of how the job ended.
        if lost_its_end and view.verdict.status in ("starting", "healthy", "waiting"):
            verdict = Verdict("unknown", EndIsLost(view.snapshot.time, view.verdict))
            assessment = replace(view.assessment, verdict=verdict)
            view = replace(view, assessment=assessment, explanation=explain(verdict))
        return _with(findings, view)

    def _cut(self, snapshot: Snapshot) -> RecordingCut:
        about, hosts = self._recording.about, snapshot.hosts
        host = next((h for h in hosts if h.name == about.host), next(iter(hosts), None))
        is_this_host = about.host == os.uname().nodename and about.boot_id
        has_rebooted = about.boot_id != boot_id() if is_this_host else None
        return RecordingCut(snapshot.time, host, about.host, has_rebooted)


def _with(findings: Sequence[Finding], view: View) -> View:
    assessment = view.assessment
    return replace(view, assessment=replace(assessment, findings=(*findings, *assessment.findings)))


def _last(views: Iterator[tuple[int, View]]) -> View:
    return deque(views, maxlen=1)[0][1]


class Still:
    """A feed of one view, for PyTorch's dumps."""

    def __init__(self, snapshot: Snapshot, findings: Sequence[Finding] = ()) -> None:
        self.view = _with(findings, History(None).view_of(snapshot))

    def all_views(self) -> Iterator[tuple[int, View]]:
        yield 0, self.view

    def last_view(self) -> View:
        return self.view

    def views(self) -> Iterator[View]:
        yield self.view

    def request_stacks(self, native: bool = False) -> None:
        """Dumps hold none."""

    def stop(self) -> None:
        """It has ended already."""
