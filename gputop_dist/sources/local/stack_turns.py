"""Whose stacks to read at a look: all that are due, or else one rank's, in turn."""

import time
from collections.abc import Sequence
from functools import partial

from gputop_dist.sources.lanes import Task
from gputop_dist.sources.local.rank import RankProbe
from gputop_dist.sources.local.rank_stacks import FamilyOf, Request, has_stalled

_ROTATION_SECONDS, _CHEAP_ROTATION_SECONDS = 10.0, 3.0
_FOCUS_SECONDS = 1.5


class StackTurns:
    def __init__(self, family_of: FamilyOf) -> None:
        self.focus: frozenset[int] = frozenset()
        """These ranks get their turns sooner."""
        self._family_of = family_of
        self._rotated_at = 0.0

    def tasks(
        self, live: Sequence[RankProbe], requested: Request | None, first: bool
    ) -> list[Task]:
        now = time.time()
        ready = [p for p in live if not (p.stacks.lane.busy or p.process.is_unreadable)]
        suspects = [p for p in ready if p.sample.rank in self.focus and p.sample.looks < 2]
        due = [probe for probe in ready if requested or probe.stacks.are_due(probe.sample, now)]
        if not (due or first):
            due = self._next_in_turn(ready, suspects, now - self._rotated_at)
        if due or first:
            self._rotated_at = now
        tasks: list[Task] = []
        for probe in due:
            growing = probe in suspects and (probe.sample.workers_memory or 0) > 0
            workers = bool(requested) or growing or probe.stacks.wants_workers(probe.sample, now)
            twice = bool(requested) or (first and has_stalled(probe.sample, now))
            take = partial(probe.stacks.take, self._family_of, workers, twice, requested)
            tasks.append((probe.stacks.lane, take))
        return tasks

    @staticmethod
    def _next_in_turn(
        ready: Sequence[RankProbe], suspects: Sequence[RankProbe], waited: float
    ) -> list[RankProbe]:
        is_cheap = all(probe.stacks.own.is_cheap for probe in ready)
        rotation = _CHEAP_ROTATION_SECONDS if is_cheap else _ROTATION_SECONDS
        for probes, pause in ((suspects, _FOCUS_SECONDS), (ready, rotation)):
            if probes and waited > pause:
                return [min(probes, key=lambda probe: probe.stacks.own.tried_at)]
        return []
