"""Gathers one rank's samples on the profiler's thread, and hands them over every few seconds."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from gputop_dist.model.profile import Profile, Spot
from gputop_dist.probes.cpython.cells import is_cell
from gputop_dist.probes.cpython.runtime import find_runtime
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.process import Process
from gputop_dist.sources.local.training.rank import TrainingReader
from gputop_dist.sources.local.training.workers import WorkerReader

# Two looks at the usual interval. A shorter one would take more room in a recording.
_PROFILE_SECONDS = 1.8
_RETRY_SECONDS = 10.0
_WAITS_FOR_DATA = 0.1
# Half of the least share that is warned of, as seen in about so many samples.
_NEAR_A_WARNING, _SAMPLES_AVERAGED = 0.1, 100


class _Tally:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.counts: Counter[Spot] = Counter()
        self.worker_counts: Counter[Spot] = Counter()
        self.workers_running = 0
        self.workers_cpu = 0.0


class RankProfile:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.reader: TrainingReader | None = None
        self._workers = WorkerReader()
        self._try_at = self._read_at = 0.0
        # Never held during a read, which may not return.
        self._counting = threading.Lock()
        self._tally = _Tally()
        self._lost_share = 0.0
        self.profile: Profile | None = None
        self.is_unreadable = False
        self.uses_gpu = False
        self.trainer_tid = process.pid
        self.loaders: Sequence[int] = ()
        self.children: Sequence[int] = ()
        """Old releases of torch do not name their workers, which are then among these."""

    @property
    def workers(self) -> Collection[int]:
        return self.loaders or self._workers.confirmed

    @property
    def waits_for_data(self) -> bool:
        counts = self.profile.counts if self.profile else ()
        waiting = sum(count for spot, count in counts if spot.part == "data")
        return waiting > _WAITS_FOR_DATA * sum(count for _, count in counts)

    @property
    def is_near_a_warning(self) -> bool:
        """Whether the rank loses so much time that few samples could make it look too much."""
        return self._lost_share > _NEAR_A_WARNING

    @property
    def stays_put(self) -> bool:
        profile = self.profile
        if profile is None or len(profile.counts) != 1:
            return profile is None
        return profile.steps is None or profile.steps.at < profile.until - profile.seconds

    def look(self, seconds: float, at_workers: bool) -> None:
        """One sample, which stands for that much time."""
        now = time.time()
        try:
            reader = self.reader or self._open(now)
            spot = reader.look(now, self.trainer_tid, self.uses_gpu) if reader else None
        except BadRead:
            spot = None
        if spot:
            self._read_at = now
        elif now - max(self._read_at, self._try_at) > _RETRY_SECONDS:
            self.reader = None  # After an exec there is another interpreter.
        worker = self._workers.look(self.loaders or self.children) if at_workers else None
        with self._counting:
            if spot:
                self._tally.seconds += seconds
                self._tally.counts[spot] += 1
            if worker:
                self._tally.worker_counts[worker[0]] += 1
                self._tally.workers_running += worker[1]

    def count_workers_cpu(self, children_cpu: Mapping[int, float]) -> None:
        used = sum(children_cpu.get(pid, 0.0) for pid in self.workers)
        with self._counting:
            self._tally.workers_cpu += used if self.reader else 0.0

    def _open(self, now: float) -> TrainingReader | None:
        process = self._process
        if now < self._try_at or process.is_unreadable:
            return None
        self._try_at = now + min(_RETRY_SECONDS, (now - process.started_at) / 4)
        runtime = find_runtime(process.memory)
        if process.is_alive():
            self.is_unreadable = runtime is None
            if runtime:
                self.reader = TrainingReader(process.pid, runtime, process.backward_passes)
                self.profile = Profile(now)
        return self.reader

    def take(self, at_once: bool) -> Profile | None:
        """The last one, until the next is due."""
        now, last, reader = time.time(), self.profile, self.reader
        if last is None or reader is None or not self._tally.counts:
            return last
        if at_once or not 0 <= now - last.until < _PROFILE_SECONDS:
            with self._counting:
                tally, self._tally = self._tally, _Tally()
            self.profile = Profile(
                now,
                round(tally.seconds, 3),
                tuple(tally.counts.items()),
                reader.counter.steps,
                len(self.workers),
                tuple(tally.worker_counts.items()),
                tally.workers_running,
                round(tally.workers_cpu, 3),
            )
            self._note_lost_time(tally.counts)
            spots = (*tally.counts, *tally.worker_counts)
            if any(is_cell(frame.file) for spot in spots for frame in spot.path):
                self.profile = self.profile.with_spots(self._with_cells_named)
        return self.profile

    def _note_lost_time(self, counts: Counter[Spot]) -> None:
        """A host that waits for a busy GPU loses nothing, so reading a value does not count."""
        lost = sum(
            count
            for spot, count in counts.items()
            if spot.part == "data" or spot.habit not in (None, "read_value")
        )
        before = self._lost_share * _SAMPLES_AVERAGED
        self._lost_share = (before + lost) / (_SAMPLES_AVERAGED + counts.total())

    def _with_cells_named(self, spot: Spot) -> Spot:
        named = self._process.source_lines.with_cells_named
        return replace(spot, path=named(spot.path), frames=named(spot.frames))
