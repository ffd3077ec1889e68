"""Follows waits to where they end: at a rank that waits for nobody, at one call, or in a cycle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.waits.pending_calls import PendingCall

Roots = dict[int, list[PendingCall]]
"""Ranks that wait for nobody, each with the calls that wait for it."""


class Ends(NamedTuple):
    roots: Roots
    dead_ends: list[PendingCall]
    """Calls that wait for nobody in sight, or can never finish."""
    cycles: list[list[PendingCall]]


def follow_waits(calls: Sequence[PendingCall]) -> Ends:
    place = {rank: call for call in calls for rank in call.waiters}
    roots: Roots = {}
    onward: dict[PendingCall, list[PendingCall]] = {}
    has_way_out: set[PendingCall] = set()
    for call in calls:
        targets = () if call.sides else call.targets
        onward[call] = list(dict.fromkeys(place[rank] for rank in targets if rank in place))
        for rank in targets:
            if rank not in place:
                roots.setdefault(rank, []).append(call)
                has_way_out.add(call)
    dead_ends, cycles = [], []
    for component in _strong_components(onward):
        inside = set(component)
        # A loop of waits that also leads elsewhere may dissolve when that other wait ends.
        if inside.isdisjoint(has_way_out) and all(
            inside.issuperset(onward[call]) for call in component
        ):
            if len(component) > 1:
                cycles.append(component)
            else:
                dead_ends += component
    return Ends(roots, dead_ends, cycles)


def _strong_components(onward: dict[PendingCall, list[PendingCall]]) -> Iterator[list[PendingCall]]:
    """Tarjan's algorithm, without recursion: a pipeline's chain can be thousands of ranks long."""
    order: dict[PendingCall, int] = {}
    lowest: dict[PendingCall, int] = {}
    unplaced: list[PendingCall] = []
    for start in onward:
        if start in order:
            continue
        path = [(start, iter(onward[start]), len(unplaced))]
        order[start] = lowest[start] = len(order)
        unplaced.append(start)
        while path:
            node, successors, height = path[-1]
            for successor in successors:
                if successor not in order:
                    path.append((successor, iter(onward[successor]), len(unplaced)))
                    order[successor] = lowest[successor] = len(order)
                    unplaced.append(successor)
                    break
                if successor in lowest:
                    lowest[node] = min(lowest[node], order[successor])
            else:
                path.pop()
                if lowest[node] < order[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                component = unplaced[height:]
                del unplaced[height:]
                for member in component:
                    del lowest[member]
                yield component
