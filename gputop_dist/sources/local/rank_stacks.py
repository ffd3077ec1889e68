"""Decides when a rank's stacks are worth reading, and reads them."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Literal

from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.threads import training_thread
from gputop_dist.model.collectives import START_UP_CALLS
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Stack
from gputop_dist.probes.process import Process
from gputop_dist.sources.lanes import Lane
from gputop_dist.sources.local.partial_stalls import PartialStalls
from gputop_dist.sources.local.stacks.follower import StackFollower

Request = Literal["python", "native"]
FamilyOf = Callable[[Process], list[Process]]
"""Gives the processes under one, without any that are ranks."""

_SHORTEST_STALL, _LONGEST_STALL = 0.9, 6.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.4, 15.0
_STALLED_AT_FIRST_LOOK = 1.0
_IDLE_CPU_SHARE = 0.05
_WORKERS_AFTER = 1.5
_MOST_WORKERS = 64
_AT_ONCE = max(2, min(8, (os.cpu_count() or 1) // 4))
# Apart, so that a py-spy that hangs holds up no look of our own.
_slots, _py_spy_slots = threading.Semaphore(_AT_ONCE), threading.Semaphore(_AT_ONCE)


class RankStacks:
    def __init__(self, process: Process) -> None:
        self.own = StackFollower(process)
        self.lane = Lane()
        self._workers: dict[Process, StackFollower] = {}
        self._partial_stalls = PartialStalls()
        self._stalled_since: float | None = None
        self._workers_at = 0.0
        self._ran_at = 0.0
        self._has_started = False
        self._was_asked = False

    def current(self) -> tuple[Stack, ...]:
        followers = (self.own, *self._workers.values())
        return tuple(follower.stack for follower in followers if follower.stack)

    @property
    def trainer_tid(self) -> int | None:
        trainer = training_thread(self.own.stack, self._partial_stalls.issuers.by_group.values())
        return trainer.tid if trainer else None

    def are_due(self, sample: RankSample, now: float) -> bool:
        """At first, after start-up, and while the rank or one of its threads stands still."""
        had_started = self._has_started
        self._has_started |= sum(g.issued or 0 for g in sample.groups) > START_UP_CALLS
        is_first_look, self._was_asked = not self._was_asked, True
        self._stalled_since = self._partial_stalls.since(sample, now)
        if sample.looks >= 2 and _is_a_stall(now - sample.still_since, sample):
            self._stalled_since = sample.still_since
        if not self.own.tried_at:
            if has_stalled(sample, now):
                self._stalled_since = sample.still_since
            return not (is_first_look and self._can_wait())
        if self._has_started != had_started:
            return True
        if sample.effort and not _is_idle(sample) and sample.process_state == "alive":
            self._ran_at = now + _SHORTEST_PAUSE
        if self._stalled_since is None:
            return False
        return self.own.is_cheap or self._is_worth_py_spy(sample, self._stalled_since, now)

    def _is_worth_py_spy(self, sample: RankSample, since: float, now: float) -> bool:
        """When a stall begins, and ever more rarely while it lasts."""
        tried_at = self.own.tried_at
        if tried_at < since:
            return True
        main = self.own.stack.main if self.own.stack else None
        if main and not (main.kernel_wait or main.still) and _is_idle(sample):
            return now - tried_at >= _SHORTEST_PAUSE
        if main and self._ran_at > tried_at and _is_idle(sample):
            return True  # It has stopped working since that look.
        known_for = now - max(since, main.same_since if main and main.still else 0.0)
        if main is None or not main.still:
            known_for = min(now - since, 4 * _LONGEST_STALL)
        return now - tried_at >= min(max(_SHORTEST_PAUSE, known_for / 4), _LONGEST_PAUSE)

    def _can_wait(self) -> bool:
        """The first screen need not wait for a stack that says neither who a rank is nor why it
        stands still. Where no launcher has numbered a rank, only its stack ties it to its log."""
        return self.own.process.claim is not None and self._stalled_since is None

    def wants_workers(self, sample: RankSample, now: float) -> bool:
        """They matter when their rank has stopped, and not to wait in a collective."""
        since = sample.still_since if self._stalled_since is None else self._stalled_since
        if all(follower.is_cheap for follower in (self.own, *self._workers.values())):
            is_due = now - self._workers_at > min((now - since) / 8, _LONGEST_PAUSE)
        else:
            is_due = now - self._workers_at > min((now - since) / 2, 4 * _LONGEST_PAUSE)
            is_due &= now - since > _WORKERS_AFTER or self._stalled_since is not None
        if not (is_due and sample.workers and self._stalled_since is not None):
            return False
        return sample.looks < 2 or not LogReading(sample).log.pending

    def take(
        self, family_of: FamilyOf, with_workers: bool, twice: bool, request: Request | None
    ) -> None:
        if with_workers:
            workers = [child for child in family_of(self.own.process) if child.is_python]
            self._workers_at = time.time()
            self._workers = {
                worker: self._workers.get(worker) or StackFollower(worker, is_worker=True)
                for worker in workers[:_MOST_WORKERS]
            }
        stat = self.own.process.stat() if request == "native" else None
        # py-spy cannot pause a stopped process, and hangs on one in uninterruptible sleep.
        native = stat is not None and stat.state in "RS"
        closely = request is not None or self._stalled_since is not None
        # The workers come first, so that no stack of a rank that waits for one comes without it.
        followers = (*(self._workers.values() if with_workers else ()), self.own)
        for follower in followers:
            is_own = follower is self.own
            follower.process.secrets.share(self.own.process.secrets)
            follower.family = family_of(follower.process) if closely else ()
            with _slots:
                follower.look(closely and is_own, request is not None, native and is_own)
                main = follower.stack.main if follower.stack else None
                if twice and not native and not (main and main.confirmed):
                    follower.look(closely and is_own)
        for follower in followers if request else ():
            with _py_spy_slots:
                follower.ask_py_spy(native and follower is self.own)

    def forget_workers(self, alive: Sequence[int]) -> None:
        if any(worker.pid not in alive for worker in self._workers):
            self._workers = {p: f for p, f in self._workers.items() if p.pid in alive}


def has_stalled(sample: RankSample, now: float) -> bool:
    """Or may have, as far as one look can tell."""
    return now - sample.still_since > _STALLED_AT_FIRST_LOOK or not sample.dated


def _is_idle(sample: RankSample) -> bool:
    effort = sample.effort
    running = sample.process_state == "alive"
    return running and effort is not None and effort.cpu < _IDLE_CPU_SHARE * effort.seconds


def _is_a_stall(seconds: float, sample: RankSample) -> bool:
    """A job with long steps stands still in every one of them."""
    if not _SHORTEST_STALL <= seconds < _LONGEST_STALL:
        return seconds >= _LONGEST_STALL
    times = [entry.created for entry in sample.history[-64:]]
    gaps = sorted(later - earlier for earlier, later in itertools.pairwise(times))
    usual = gaps[-3] if len(gaps) >= 8 else 0.0
    return seconds >= 1.5 * usual
