"""One rank's training, from sample to sample."""

import contextlib
from collections.abc import Callable

from gputop_dist.interpret import parts
from gputop_dist.model.profile import Progress, Spot
from gputop_dist.probes.cpython.runtime import Runtime
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.training.optimizers import updated_in
from gputop_dist.probes.training.values import Values
from gputop_dist.sources.local.training.plain_loops import PlainLoop
from gputop_dist.sources.local.training.spots import SpotReader
from gputop_dist.sources.local.training.steps import StepCounter
from gputop_dist.sources.local.training.trainers import trainer_in

_REFRESH_SECONDS = 2.0
_LONGEST_SEARCH_PAUSE = 30.0


class TrainingReader:
    def __init__(self, pid: int, runtime: Runtime, passes: Callable[[], int | None]) -> None:
        self._runtime = runtime
        self._read_passes = passes
        self._spots = SpotReader(pid, runtime)
        self._loop = PlainLoop(runtime)
        self._tid = 0
        self._passes: int | None = None
        self._passes_at_progress: int | None = None
        self._followed_at = self._progress_at = self._optimizer_at = 0.0
        self._search_pause = _REFRESH_SECONDS / 2
        self.counter = StepCounter()
        self.progress: Progress | None = None

    def look(self, now: float, tid: int, uses_gpu: bool) -> Spot | None:
        """At the thread that trains. Raises BadRead."""
        if tid != self._tid or not 0 <= now - self._followed_at < _REFRESH_SECONDS:
            self._spots.sampler.follow(tid)
            self._tid, self._followed_at = tid, now
        before, self._passes = self._passes, self._read_passes()
        spot = self._spots.spot(uses_gpu)
        if spot is None:
            return None
        self.counter.look(now, self._passes, parts.is_in_optimizer_step(spot))
        # Just after a backward pass has begun, the loop that is running is the one that trains.
        trains = before is not None and self._passes != before
        if not 0 <= now - self._progress_at < _REFRESH_SECONDS * (1 if trains else 1.5):
            self._progress_at = now
            with contextlib.suppress(BadRead):
                self._read_progress(now, trains)
        return spot

    def _read_progress(self, now: float, trains: bool) -> None:
        frames, values = self._spots.sampler.live_frames(), Values(self._runtime.objects)
        trainer = trainer_in(frames)
        self.counter.trainer = trainer.step_reader(values) if trainer else None
        if trainer:
            self.progress = trainer.progress(values)
        elif self._passes == 0:
            self.progress = self._loop.step_without_training(frames, values)
            self._passes_at_progress = 0
        elif self._passes != (self._passes_at_progress or -1):
            earlier = None if self._passes_at_progress == 0 else self.progress
            self.progress = self._loop.progress(frames, values, trains) or earlier
            self._passes_at_progress = self._passes
            if not 0 <= now - self._optimizer_at < self._search_pause:
                self._optimizer_at = now
                self._search_pause = min(2 * self._search_pause, _LONGEST_SEARCH_PAUSE)
                self.counter.follow(updated_in(frames, values))
