"""Who arrives last at each collective, and how long that keeps the others waiting."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.groups import JobGroup
from gputop_dist.diagnosis.ledger import is_numbered
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.collectives import Collective, Operation

# NCCL's times are those of enqueueing. They are the GPU's too only if it finishes soon after.
_PROMPT_SECONDS = 0.25
_OPEN_SECONDS = 120.0
_MOST_OPEN = 20_000


class _Arrival(NamedTuple):
    entry: Collective
    left_at: float
    """When the rank made its next call."""
    waits_here: bool


class Gathering(NamedTuple):
    time: float
    last: int
    """The rank that held it up, itself or by holding up the last to arrive."""
    waits: dict[int, float]
    spans: dict[int, float]
    """For each member, the time from this call to its next."""
    transfer: float
    """What the collective itself took, where NCCL times it."""


class Arrivals:
    def __init__(self) -> None:
        self._cursors: dict[int, float] = {}
        self._open: dict[tuple[JobGroup, int], dict[int, _Arrival]] = {}
        self._last_wait: dict[int, tuple[float, int, Collection[int]]] = {}

    def gatherings(self, scene: Scene) -> Iterator[Gathering]:
        """The collectives that every member has got past since the last snapshot."""
        complete = []
        for view in scene.ranks.values():
            for group, arrival in self._new_arrivals(view):
                key = group, arrival.entry.seq
                arrivals = self._open.setdefault(key, {})
                arrivals[view.rank] = arrival
                if len(arrivals) == group.size:
                    complete.append((group, self._open.pop(key)))
        for key, arrivals in list(itertools.islice(self._open.items(), _MOST_OPEN)):
            fresh = scene.now - next(iter(arrivals.values())).left_at < _OPEN_SECONDS
            if fresh and len(self._open) < _MOST_OPEN:
                break
            del self._open[key]
        complete.sort(key=lambda found: max(a.entry.created for a in found[1].values()))
        return itertools.starmap(self._gathering, complete)

    def _new_arrivals(self, view: RankView) -> Iterator[tuple[JobGroup, _Arrival]]:
        history, cursor = view.ledger.history, self._cursors.get(view.rank, 0.0)
        start = len(history)
        while start and history[start - 1].created > cursor:
            start -= 1
        if len(history) - start < 2:
            return
        last_bucket = _last_bucket(history[-48:])
        pending = view.ledger.pending[0] if view.ledger.pending else None
        for entry, following in itertools.pairwise(history[start:]):
            if entry is pending:
                break
            self._cursors[view.rank] = entry.created
            operation = entry.operation
            group = view.ledger.group_of(operation)
            if group and group.size > 1 and following.id == entry.id + 1 and is_numbered(entry):
                waits_here = not operation.from_backward or operation == last_bucket
                yield group, _Arrival(entry, following.created, waits_here)

    def _gathering(self, group: JobGroup, arrivals: dict[int, _Arrival]) -> Gathering:
        last = max(arrivals, key=lambda rank: arrivals[rank].entry.created)
        time = arrivals[last].entry.created
        completed = arrivals[last].entry.completed
        # nccl2's watchdog looks only once a second.
        prompt = _PROMPT_SECONDS + (1.0 if group.backend == "nccl2" else 0.0)
        timed = not group.on_stream or (completed is not None and completed - time < prompt)
        # A rank whose next call came before the last arrival did not wait here.
        waits = {
            rank: time - arrival.entry.created
            for rank, arrival in arrivals.items()
            if timed and rank != last and arrival.waits_here and arrival.left_at >= time
        }
        # It may be late only because it was held up in a group that these waiters are not in.
        held_for, held_by, company = self._last_wait.get(last, (0.0, last, arrivals.keys()))
        lag = max((wait for rank, wait in waits.items() if rank not in company), default=0.0)
        cause = held_by if 0 < lag < 2 * held_for else last
        for rank in arrivals:
            self._last_wait[rank] = waits.get(rank, 0.0), cause, arrivals.keys()
        spans = {
            rank: arrival.left_at - arrival.entry.created for rank, arrival in arrivals.items()
        }
        transfer = min(arrival.entry.duration or 0.0 for arrival in arrivals.values())
        return Gathering(time, cause, waits, spans, transfer)


def _last_bucket(entries: Sequence[Collective]) -> Operation | None:
    """Backward waits only after its last all_reduce, which has the longest gap after it."""
    gaps: dict[Operation, list[float]] = {}
    for entry, following in itertools.pairwise(entries):
        if entry.operation.from_backward:
            gaps.setdefault(entry.operation, []).append(following.created - entry.created)
    repeated = [operation for operation in gaps if len(gaps[operation]) > 1] or list(gaps)
    return max(repeated, key=lambda op: sorted(gaps[op])[len(gaps[op]) // 2], default=None)
