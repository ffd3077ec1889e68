"""One rank's training, from sample to sample."""

import contextlib
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from gputop_dist.interpret.tables import counters, parts
from gputop_dist.interpret.tables.parts import model_call_of
from gputop_dist.model.code import Frame
from gputop_dist.model.owners import site_of
from gputop_dist.model.profile import Progress, Spot
from gputop_dist.probes.cpython.exceptions import exit_in_progress
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.runtime import Runtime
from gputop_dist.probes.linux import threads
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.training.optimizers import held_of_type, updated_in
from gputop_dist.probes.training.values import Values
from gputop_dist.sources.local.training.plain_loops import PlainLoop
from gputop_dist.sources.local.training.spots import SpotReader
from gputop_dist.sources.local.training.steps import StepCounter
from gputop_dist.sources.local.training.trainers import LiveEngine, LiveTrainer, trainer_in

_REFRESH_SECONDS = 2.0
# A single report waits for the time left, so at first the progress is read more often.
_FIRST_SECONDS, _FIRST_REFRESH_SECONDS = 8.0, 0.25
# With no backward pass for this long, the rank may have stopped. That is soon enough for its
# step to be read before any alarm.
_REST_SECONDS = 0.7
_LONGEST_SEARCH_PAUSE = 30.0
_MOST_SPOTS = 1024
# A torn read of the progress is made again at the next look, up to this many times in a row.
_RETRIES = 5
_FIGURES = attrgetter("step", "epoch", "loss", "total_steps", "done")


class TrainingReader:
    def __init__(self, pid: int, runtime: Runtime, passes: Callable[[], int | None]) -> None:
        self._pid, self._runtime = pid, runtime
        self._ran: threads.Runtime | None = None
        self._read_passes = passes
        self._spots = SpotReader(pid, runtime)
        self._loop = PlainLoop(runtime)
        self._trainer: LiveTrainer | None = None
        self._engine: LiveEngine | None = None
        self._tid = 0
        self._followed_at = self._progress_at = self._optimizer_at = self._backward_at = 0.0
        self._moved_at = self._counted_at = self._began_at = 0.0
        self._search_pause = _REFRESH_SECONDS / 2
        self._torn_reads = 0
        self._known_spots: set[Spot | None] = set()
        self._frames: tuple[Frame, ...] = ()
        self._of_loop: Progress | None = None
        self.counter = StepCounter()
        self.passes: int | None = None
        self.progress: Progress | None = None
        self.ran_model_at: float | None = None
        self.exit_site: Frame | None = None
        """Where the thread has called `sys.exit`, if it was seen to unwind from there."""

    def look(self, now: float, tid: int, uses_gpu: bool) -> Spot | None:
        """Sample the thread that trains. Raises BadRead."""
        if tid != self._tid or not 0 <= now - self._followed_at < _REFRESH_SECONDS:
            self._spots.sampler.follow(tid)
            self._tid, self._followed_at = tid, now
        before = self.passes
        # Until the first backward pass there is no step to date, so the count can wait.
        if before != 0 or not 0 <= now - self._counted_at < _REST_SECONDS:
            passes, self._counted_at = self._read_passes(), now
            # The count can no longer be read once the rank has begun to die.
            self.passes = before if passes is None else passes
        # Just after a backward pass has begun, the loop that is running is the one that trains.
        trains = before is not None and self.passes != before
        if trains:
            self._backward_at, self.exit_site = now, None
        spot = self._spots.spot(uses_gpu)
        has_left = (spot.frames if spot else ()) != self._frames and self._note_place(spot, now)
        if spot:
            self.counter.look(now, self.passes, parts.is_in_optimizer_step(spot))
        self._began_at = self._began_at or now
        pause = (
            _FIRST_REFRESH_SECONDS if now - self._began_at < _FIRST_SECONDS else _REFRESH_SECONDS
        )
        is_due = not 0 <= now - self._progress_at < (pause if trains else 1.5 * _REFRESH_SECONDS)
        has_come_to_rest = self._progress_at < self._backward_at + _REST_SECONDS < now
        if is_due or has_left or has_come_to_rest or 0 < self._torn_reads <= _RETRIES:
            self._progress_at = now
            try:
                self._refresh_progress(spot, now, trains)
                self._torn_reads = 0
            except BadRead:
                self._torn_reads += 1
        return spot

    def _refresh_progress(self, spot: Spot | None, now: float, trains: bool) -> None:
        is_resting = now - max(self._backward_at, self._moved_at) > _REFRESH_SECONDS
        ran = threads.runtime(self._pid, self._tid) if is_resting else None
        if ran and ran == self._ran:
            # A thread that has not run has changed none of its variables.
            self.progress = self.progress and replace(self.progress, read_at=round(now, 2))
            return
        self._read_progress(self._spots.sampler.live_frames() if spot else [], now, trains)
        is_read = self.progress is None or self.progress.read_at == round(now, 2)
        self._ran = ran if is_read else None

    def _note_place(self, spot: Spot | None, now: float) -> bool:
        """Return whether the thread has just left the code at the bottom of its stack."""
        before, frames = self._frames, spot.frames if spot else ()
        self._frames, self._moved_at = frames, now
        is_resting = now - self._backward_at > _REST_SECONDS
        if is_resting and before and frames and model_call_of(frames) != model_call_of(before):
            self.ran_model_at = now
        # The way out of a program is always new to it, so this costs a running job nothing.
        if spot not in self._known_spots and len(self._known_spots) < _MOST_SPOTS:
            self._known_spots.add(spot)
            with contextlib.suppress(BadRead):
                thread = self._spots.sampler.thread
                unwound = exit_in_progress(self._runtime, thread) if thread else ()
                self.exit_site = site_of(unwound) or self.exit_site
        return bool(before) and (not frames or frames[-1].code != before[-1].code)

    def _read_progress(self, frames: Sequence[LiveFrame], now: float, trains: bool) -> None:
        values, trainer = Values(self._runtime.objects), trainer_in(frames, self._trainer)
        found: Progress | None
        is_read = True
        if trainer:
            found = trainer.progress(values)
        elif self.passes == 0:
            found = self._loop.step_without_training(frames, values)
        else:
            self._find_optimizer(frames, values, now)
            found, is_read = self._in_loop(frames, values, trains)
            if self._engine and frames:
                found, is_read = self._engine.progress(found, values), True
        if found and found.loss is not None and self.progress:
            self.progress = replace(self.progress, loss=found.loss)
        if is_read and self._torn_reads < _RETRIES and _lacks_a_figure(found, self.progress):
            raise BadRead("a figure that may have been missed")
        self._trainer, counting = trainer, trainer or self._engine
        self.counter.trainer = counting.step_reader(values) if counting else None
        if is_read:
            self.progress = found and replace(found, read_at=round(now, 2), passes=self.passes)

    def _in_loop(
        self, frames: Sequence[LiveFrame], values: Values, trains: bool
    ) -> tuple[Progress | None, bool]:
        """Return the figures of the user's own loop, and whether its step was read just now."""
        last = self._of_loop
        # A stripped build of torch has no count, so its loop may have moved on at any time.
        is_counted = self.passes is not None
        has_stepped = not (
            last and self.progress and is_counted and self.progress.passes == self.passes
        )
        found = self._loop.progress(frames, values, trains) if frames and has_stepped else None
        if found is None and last:
            self._of_loop, is_read = self._loop.read_again(last, frames, values)
            return self._of_loop, is_read
        self._of_loop = found
        return found, True

    def _find_optimizer(self, frames: Sequence[LiveFrame], values: Values, now: float) -> None:
        is_stepping = not self.progress or self.progress.passes != self.passes
        if frames and is_stepping and not 0 <= now - self._optimizer_at < self._search_pause:
            self.counter.follow(updated_in(frames, values))
            address = held_of_type(counters.ENGINE_TYPE, frames, values)
            self._engine = LiveEngine(address) if address else self._engine
            # Only a whole search earns a pause, or micro-batches would pass for steps during it.
            self._optimizer_at = now
            self._search_pause = min(2 * self._search_pause, _LONGEST_SEARCH_PAUSE)


def _lacks_a_figure(found: Progress | None, last: Progress | None) -> bool:
    """One read cannot tell a figure that has gone from one that the job was just changing."""
    pairs = zip(_FIGURES(found or Progress()), _FIGURES(last or Progress()), strict=True)
    return any(now is None and then is not None for now, then in pairs)
