"""Watches every job of this host, as they come and go."""

import contextlib
import os
import threading
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gputop_dist.model.board import Board, BoardJob, Holding, ListedJob
from gputop_dist.monitor.job_watch import JobWatch
from gputop_dist.monitor.live import Monitor
from gputop_dist.probes.gpu.interface import Reading
from gputop_dist.probes.gpu.shared import SharedGpus
from gputop_dist.probes.gpu.vendors import gpus_of_this_host
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.host_memory import HostMemory
from gputop_dist.probes.process import Processes
from gputop_dist.sources.lanes import Lane
from gputop_dist.sources.local.census import Census, take_census
from gputop_dist.sources.local.discovery import find_job
from gputop_dist.sources.local.job import LocalJob

_GPUS_PATIENCE = 1.5
# A census reads every process, so on a crowded host it is taken less often.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _CENSUS_SHARE = 3.0, 30.0, 0.005
_ENDED_SECONDS, _MOST_ENDED = 3600.0, 8


class HostWatch:
    def __init__(self, interval: float, hang_after: float | None) -> None:
        self._make_monitor = partial(Monitor, interval=interval, hang_after=hang_after)
        self._closing = contextlib.ExitStack()
        self._gpus = SharedGpus(gpus_of_this_host(self._closing, interval, _GPUS_PATIENCE))
        self._memory = HostMemory(os.getpid())
        self._census_lane, self._census_due_at = Lane(), 0.0
        self._census: Census | None = None
        self._new_census: Census | None = None
        self.watches: list[JobWatch] = []
        self.news = threading.Event()
        """It is set when a board would show more than the passing of time."""

    @property
    def has_answers(self) -> bool:
        return self._census is not None and all(watch.has_answer for watch in self.watches)

    @property
    def has_census(self) -> bool:
        return self._census is not None

    def board(self) -> Board:
        """This waits for nothing. One thread at a time may call it."""
        self.news.clear()
        readings, gap = self._gpus.read()
        holdings = _holdings(readings)
        self._census_lane.wait(0)
        if time.monotonic() >= self._census_due_at:
            self._census_lane.start(partial(self._count, {own.pid for own in holdings}))
        if census := self._new_census:
            self._census, self._new_census = census, None
            self._follow(census.jobs)
        if bug := next(filter(None, (watch.bug for watch in self.watches)), None):
            raise bug
        memory, bystanders = self._memory.read(), self._census.bystanders if self._census else ()
        held = ((own, tuple(h for h in holdings if h.pid == own.pid)) for own in bystanders)
        return Board(
            time=time.time(),
            host=os.uname().nodename,
            memory=(memory.used, memory.limit) if memory else None,
            gpus=tuple(reading.gpu for reading in readings),
            gpus_seen_at=self._gpus.read_at,
            gpus_gap=gap,
            jobs=tuple(_board_job(watch, holdings) for watch in self.watches),
            bystanders=tuple(pair for pair in held if pair[1]),
        )

    def close(self) -> None:
        for watch in self.watches:
            watch.close()
        self._closing.close()

    def _count(self, gpu_holders: set[int]) -> None:
        began = time.thread_time()
        census = take_census(gpu_holders)
        pause = max(_SHORTEST_PAUSE, (time.thread_time() - began) / _CENSUS_SHARE)
        self._census_due_at, self._new_census = (
            time.monotonic() + min(pause, _LONGEST_PAUSE),
            census,
        )
        self.news.set()

    def _follow(self, jobs: Sequence[ListedJob]) -> None:
        """A job is known by its processes, as it may lose its launcher or restart its ranks."""
        unclaimed, kept = list(jobs), []
        for watch in self.watches:
            members, has_ended = watch.listed.members, bool(watch.view and watch.is_over)
            its_own = (job for job in unclaimed if job.members & members)
            found = None if has_ended or watch.may_pass else next(its_own, None)
            if found:
                unclaimed.remove(found)
                watch.listed = _updated(watch.listed, found)
            if found or _has_just_ended(watch):
                kept.append(watch)
            else:
                watch.close()
        stale = [watch for watch in kept if watch.view and watch.is_over][:-_MOST_ENDED]
        self.watches = [w for w in kept if w not in stale] + list(map(self._watch, unclaimed))

    def _watch(self, listed: ListedJob) -> JobWatch:
        def open_job() -> LocalJob:
            processes = Processes()
            return LocalJob(processes, find_job(processes, listed.pid), self._gpus)

        return JobWatch(listed, open_job, self._make_monitor, self.news.set)


def _updated(before: ListedJob, now: ListedJob) -> ListedJob:
    """That a launcher has gone shows here even where its ranks' variables may not be read."""
    is_gone = before.has_lost_its_launcher or not procfs.stat(before.pid)
    has_launcher = before.launcher not in ("python", "ray")
    if now.pid == before.pid or not (is_gone and has_launcher):
        return now
    return replace(now, has_lost_its_launcher=True)


def _has_just_ended(watch: JobWatch) -> bool:
    """Whoever comes back to the screen should see how a job has ended."""
    if watch.view is None:
        return False
    if watch.is_over:
        return time.time() - watch.view.snapshot.time < _ENDED_SECONDS
    stat = procfs.stat(watch.listed.pid)
    return stat is None or stat.state == "Z"


def _holdings(readings: Sequence[Reading]) -> list[Holding]:
    return [
        Holding(reading.gpu.index, pid, memory)
        for reading in readings
        for pid, memory in reading.processes.items()
    ]


def _board_job(watch: JobWatch, holdings: Sequence[Holding]) -> BoardJob:
    family = () if watch.view and watch.is_over else watch.listed.family
    own = tuple(holding for holding in holdings if holding.pid in family)
    return BoardJob(watch.listed, watch.view, watch.problem, own)
