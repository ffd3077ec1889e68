"""Goes through a whole recording, and sums it up."""

import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gputop_dist.model.code import Frame
from gputop_dist.model.findings import FindingKind
from gputop_dist.model.hardware import gpus_used
from gputop_dist.model.run_summary import PauseKind, Pauses, Peak, RunSummary, Warned
from gputop_dist.model.snapshot import RankSample, Snapshot
from gputop_dist.model.view import View
from gputop_dist.monitor.replay import Replay
from gputop_dist.monitor.step_ledger import StepLedger
from gputop_dist.report.progress import pause_of, progress_of


def summed_up(replay: Replay, on_progress: Callable[[float], None]) -> View:
    """Return the recording's last view, with the summary of all of it."""
    sums, count, read, before = _Sums(), replay.sample_count, 0, -1
    for index, view in replay.sweep():
        sums.note(view, follows_a_gap=index != before + 1)
        before, read = index, read + 1
        on_progress(index / count)
    view = view if read == count else replay.last_view()
    return replace(view, run_summary=sums.summary(view.snapshot.time, read / count))


class _Sums:
    def __init__(self) -> None:
        self._ledger = StepLedger()
        self._start: float | None = None
        self._now = 0.0
        self._pause: tuple[PauseKind, float] | None = None
        """The one that is going on, and when it began."""
        self._pauses: dict[PauseKind, Pauses] = {}
        self._warnings: dict[FindingKind, Warned] = {}
        self._steps: tuple[int, int] | None = None
        self._losses: tuple[float, float] | None = None
        self._peaks: dict[Peak, int] = {}
        self._utilization, self._gpu_readings = 0, 0
        self._source_lines: dict[tuple[str, int], str] = {}

    def note(self, view: View, follows_a_gap: bool) -> None:
        now, pause = view.snapshot.time, _pause_in(view)
        if follows_a_gap or (self._pause and self._pause[0] != pause):
            self._end_pause(self._now if follows_a_gap else now)
        if pause and self._pause is None:
            self._pause = pause, max(min(view.verdict.since or now, now), self._start or now)
        self._note_warnings(view, 0.0 if follows_a_gap or not self._start else now - self._now)
        self._start, self._now = self._start or now, now
        if follows_a_gap or pause in ("stalled", "idle"):
            self._ledger.interrupt()
        if pause not in ("stalled", "idle"):
            self._ledger.note(view)
        progress = progress_of(view)
        if progress.step is not None:
            self._steps = (self._steps or (progress.step,))[0], progress.step
        if progress.loss is not None:
            self._losses = (self._losses or (progress.loss,))[0], progress.loss
        self._note_figures(view.snapshot)
        for frame in itertools.chain.from_iterable(map(_frames_of, view.snapshot.ranks)):
            if frame.text:
                self._source_lines[frame.file, frame.line] = frame.text

    def _end_pause(self, now: float) -> None:
        if self._pause:
            (kind, began), self._pause = self._pause, None
            own = self._pauses.setdefault(kind, Pauses())
            own.count, own.seconds = own.count + 1, own.seconds + now - began
            own.longest, own.longest_at = max((own.longest, own.longest_at), (now - began, began))

    def _note_warnings(self, view: View, seconds: float) -> None:
        findings = view.assessment.findings
        for kind in dict.fromkeys(finding.kind for finding in findings):
            own = self._warnings.setdefault(kind, Warned(view.snapshot.time))
            own.seconds += seconds
            own.ranks.update(*(finding.ranks for finding in findings if finding.kind == kind))

    def _note_figures(self, snapshot: Snapshot) -> None:
        hosts, ranks = snapshot.current_hosts(), snapshot.ranks
        gpus = [gpu for s in ranks for gpu in gpus_used(hosts.get(s.host), s.gpus[:1])]
        figures: dict[Peak, list[int | None]] = {
            "rank_memory": [sample.memory for sample in ranks],
            "workers_memory": [sample.workers_memory for sample in ranks],
            "host_memory": [host.memory_used for host in hosts.values()],
            "gpu_memory": [gpu.memory_used for gpu in gpus],
            "tensors": [held.peak_allocated for sample in ranks for held in sample.allocators],
        }
        for name, values in figures.items():
            if peak := max(filter(None, (self._peaks.get(name), *values)), default=None):
                self._peaks[name] = peak
        loads = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
        self._utilization += sum(loads)
        self._gpu_readings += len(loads)

    def summary(self, end: float, share_read: float) -> RunSummary:
        self._end_pause(self._now)
        return RunSummary(
            start=self._start or end,
            end=end,
            share_read=share_read,
            step_times=self._ledger.step_times(),
            steps=self._steps,
            losses=self._losses,
            pauses=self._pauses,
            warnings=self._warnings,
            time_by_rank=self._ledger.time_by_rank(),
            peaks=self._peaks,
            gpu_utilization=self._utilization / self._gpu_readings if self._gpu_readings else None,
            source_lines=self._source_lines,
        )


def _pause_in(view: View) -> PauseKind | None:
    verdict = view.verdict
    if verdict.status == "hung" or verdict.kind == "stalled":
        return "stalled"
    if verdict.status in ("failed", "finished"):
        return None
    if phase := pause_of(view.assessment):
        return phase
    return verdict.kind if verdict.kind == "busy" or verdict.kind == "idle" else None


def _frames_of(sample: RankSample) -> Iterator[Frame]:
    """Return those of the stacks that are new at this sample."""
    for stack in sample.stacks:
        if sample.seen_at - stack.taken_at < 1.0:
            for thread in stack.threads:
                yield from thread.frames
