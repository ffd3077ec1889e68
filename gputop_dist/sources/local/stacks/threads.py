"""Reads all threads of a Python process from its memory, and follows each from look to look."""

import contextlib
from collections.abc import Sequence

from gputop_dist.interpret.tables.calls import Spawned
from gputop_dist.model.owners import Owner, owner
from gputop_dist.model.stacks import Thread
from gputop_dist.probes.cpython.runtime import Runtime, ThreadState, find_runtime
from gputop_dist.probes.linux import threads
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.process import Process
from gputop_dist.sources.local.stacks.awaited import Polled
from gputop_dist.sources.local.stacks.thread import ThreadFollower

_TRIES = 3


class ThreadReader:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._runtime: Runtime | None = None
        self._followers: dict[ThreadState, ThreadFollower] = {}
        self.spawned: Spawned | None = None

    def look(self, now: float, closely: bool) -> list[Thread] | None:
        """None where this Python cannot be read. `closely` adds what only a stall needs."""
        runtime = self._runtime or find_runtime(self._process.memory)
        states = _thread_states(runtime) if runtime else None
        self._runtime = None if states is None else runtime
        if runtime is None or states is None:
            return None
        self._follow(states)
        is_stopped = self._process.is_stopped()
        followers = list(self._followers.values())
        has_changed = [follower.look(runtime, now, closely, is_stopped) for follower in followers]
        if closely and (any(has_changed) or not all(f.is_linked for f in followers)):
            _link(followers)
        self.spawned = next((f.spawned for f in followers if f.thread.is_main), None)
        return sorted((follower.thread for follower in followers), key=lambda t: not t.is_main)

    @property
    def is_free_threaded(self) -> bool:
        runtime = self._runtime
        return runtime is not None and runtime.objects.layout.code.release.is_free_threaded

    @property
    def polled(self) -> dict[int, Polled]:
        """By thread id, for the threads that were last looked at closely."""
        parties = (follower.party for follower in self._followers.values())
        return {party.tid: party.polled_elsewhere for party in parties if party}

    def _follow(self, states: Sequence[ThreadState]) -> None:
        if self._followers.keys() == set(states):
            return
        tids = threads.outer_ids(self._process.pid, (state.inner_ids for state in states))
        known, self._followers = self._followers, {}
        for state, tid in zip(states, tids, strict=True):
            follower = known.get(state)
            if follower is None and tid is not None:
                follower = ThreadFollower(self._process, state, tid)
            if follower is not None:
                self._followers[state] = follower
                follower.is_linked = False


def _thread_states(runtime: Runtime) -> list[ThreadState] | None:
    for _ in range(_TRIES):
        with contextlib.suppress(BadRead):
            return runtime.threads() or None
    return None


def _link(followers: Sequence[ThreadFollower]) -> None:
    """From each thread that runs the job's code, on to those that it waits for."""
    parties = {follower.party: follower for follower in followers if follower.party}
    due = [follower for follower in parties.values() if runs_the_job(follower.thread)]
    listed = set(due)
    for follower in due:
        party = follower.party
        assert party is not None
        with contextlib.suppress(BadRead):
            awaited = party.awaited([other for other in parties if other is not party])
            ended = party.ended_thread(parties) if awaited == [] else ""
            follower.link(None if awaited is None else tuple(p.tid for p in awaited), ended)
            due += [parties[other] for other in awaited or () if parties[other] not in listed]
            listed.update(parties[other] for other in awaited or ())
    for follower in followers:
        follower.is_linked = True


def runs_the_job(thread: Thread) -> bool:
    return thread.is_main or any(owner(frame.file) is not Owner.STDLIB for frame in thread.frames)
