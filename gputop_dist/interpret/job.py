"""Snapshots go in, in order, and the states of the job and of each rank come out."""

import math
from collections import Counter
from itertools import filterfalse

from gputop_dist.interpret.gpu_load import computing_gpus, fill_of
from gputop_dist.interpret.phases import rendezvous_since
from gputop_dist.interpret.rank import RankInterpreter
from gputop_dist.model.hardware import Host, gpus_used
from gputop_dist.model.plain import plain
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.state import JobState, RankState

# A rank that could not be read for this long, while its host could, may have moved on.
_STALE_SECONDS = 5.0


class Interpreter:
    def __init__(self) -> None:
        self._ranks: dict[int, RankInterpreter] = {}
        self._attempt = 0

    def states_of(self, snapshot: Snapshot) -> dict[int, RankState]:
        hosts, attempt = snapshot.current_hosts(), snapshot.job.attempt
        known = self._ranks if attempt == self._attempt else {}
        self._ranks, self._attempt, states = {}, attempt, {}
        users: Counter[tuple[str, int]] = Counter()
        name, host, fresh_after = None, None, 0.0
        for sample in snapshot.ranks:
            if sample.host != name:
                name, host = sample.host, hosts.get(sample.host)
                fresh_after = _fresh_after(host)
            rank, told, is_stale = sample.rank, sample.state, sample.seen_at < fresh_after
            if told is not None and not (is_stale or sample.exit):
                states[rank] = told
                continue
            interpreter = known.get(rank)
            if interpreter is None or interpreter.pid != sample.pid:
                interpreter = RankInterpreter(sample.pid, snapshot.coverage)
            self._ranks[rank] = interpreter
            # A large job seldom gets here, as its nodes tell the states.
            if sample.gpus and not users:
                users.update(
                    (s.host, s.gpus[0].index) for s in snapshot.ranks if s.gpus and not s.exit
                )
            gpus = gpus_used(host, computing_gpus(sample, users))
            fill = fill_of(gpus, bool(gpus) and users[sample.host, gpus[0].index] > 1)
            own = interpreter.state_of(sample, gpus, fill, is_stale)
            states[rank] = own if told is None else _overruled(told, own)
        return states

    def state_of(self, snapshot: Snapshot) -> JobState:
        job, states = snapshot.job, self.states_of(snapshot)
        world_size = max(job.world_size or 0, max(states, default=-1) + 1)
        return JobState(
            now=snapshot.time,
            ranks=states,
            hosts=snapshot.current_hosts(),
            world_size=world_size,
            unseen=tuple(filterfalse(states.__contains__, range(world_size))),
            launcher=job.launcher,
            launched_size=job.launched_size,
            attempt=job.attempt,
            started_at=job.started_at,
            rendezvous_since=rendezvous_since(job),
            ended=job.ended,
            exit_code=job.exit_code,
            coverage=snapshot.coverage,
            is_thinned=snapshot.is_thinned,
            unavailable=snapshot.unavailable,
        )


def _overruled(told: RankState, own: RankState) -> RankState:
    """A node cannot know that it has been lost, nor what its scheduler says of its ranks."""
    if told.death and told.death == own.death:
        return told
    calls, since = told.calls, told.still_since if told.is_dated else None
    return plain(
        told, RankState, wait=None, waits_if_ahead=(), wait_if_level=None, oldest_pending=None,
        call=call_of(calls, None, told.location, since), is_blind=own.is_blind, death=own.death,
        is_stopped=own.is_stopped, is_working=told.is_working and not own.death,
        cause=own.cause if own.death else told.cause,
    )  # fmt: skip


def _fresh_after(host: Host | None) -> float:
    if host is None:
        return 0.0
    return math.inf if host.problem else host.seen_at - _STALE_SECONDS
