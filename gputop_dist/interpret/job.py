"""Snapshots go in, in order, and the states of the job and of each rank come out."""

import math

from gputop_dist.interpret.phases import rendezvous_since
from gputop_dist.interpret.rank import RankInterpreter
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.state import JobState

# A rank that could not be read for this long, while its host could, may have moved on.
_STALE_SECONDS = 5.0


class Interpreter:
    def __init__(self) -> None:
        self._ranks: dict[int, RankInterpreter] = {}
        self._attempt = 0

    def state_of(self, snapshot: Snapshot) -> JobState:
        job, hosts = snapshot.job, {host.name: host for host in snapshot.hosts}
        fresh_after = {
            host.name: math.inf if host.problem else host.seen_at - _STALE_SECONDS
            for host in snapshot.hosts
        }
        known = self._ranks if job.attempt == self._attempt else {}
        self._ranks, self._attempt, states = {}, job.attempt, {}
        for sample in snapshot.ranks:
            interpreter = known.get(sample.rank)
            if interpreter is None or interpreter.pid != sample.pid:
                interpreter = RankInterpreter(sample.pid)
            self._ranks[sample.rank] = interpreter
            is_stale = sample.seen_at < fresh_after.get(sample.host, 0.0)
            host = hosts.get(sample.host)
            gpus = [gpu for use in sample.gpus if host and (gpu := host.gpu(use.index))]
            states[sample.rank] = interpreter.state_of(sample, gpus, is_stale, snapshot.from_dumps)
        world_size = max(job.world_size or 0, max(states, default=-1) + 1)
        return JobState(
            now=snapshot.time,
            ranks=states,
            hosts=hosts,
            world_size=world_size,
            unseen=tuple(rank for rank in range(world_size) if rank not in states),
            launcher=job.launcher,
            launched_size=job.launched_size,
            attempt=job.attempt,
            started_at=job.started_at,
            rendezvous_since=rendezvous_since(job),
            ended=job.ended,
            exit_code=job.exit_code,
            from_dumps=snapshot.from_dumps,
            is_thinned=snapshot.is_thinned,
            unavailable=snapshot.unavailable,
        )
