"""Follows waits to where they end: at a rank that waits for nobody, at one call, or in a cycle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.meetings import Meeting


class Ends(NamedTuple):
    roots: dict[int, list[Meeting]]
    """Ranks that wait for nobody, each with the meetings that wait for it."""
    dead_ends: list[Meeting]
    """Meetings that wait for nobody in sight, or can never finish."""
    cycles: list[list[Meeting]]


def follow_waits(meetings: Sequence[Meeting]) -> Ends:
    place = {rank: meeting for meeting in meetings for rank in meeting.waiters}
    roots: dict[int, list[Meeting]] = {}
    onward: dict[Meeting, list[Meeting]] = {}
    has_way_out: set[Meeting] = set()
    for meeting in meetings:
        targets = () if meeting.sides else meeting.targets
        onward[meeting] = list(dict.fromkeys(place[rank] for rank in targets if rank in place))
        for rank in targets:
            if rank not in place:
                roots.setdefault(rank, []).append(meeting)
                has_way_out.add(meeting)
    dead_ends, cycles = [], []
    for component in _strong_components(onward):
        inside = set(component)
        # A loop of waits that also leads elsewhere may dissolve when that other wait ends.
        if inside.isdisjoint(has_way_out) and all(inside.issuperset(onward[m]) for m in component):
            if len(component) > 1:
                cycles.append(component)
            else:
                dead_ends += component
    return Ends(roots, dead_ends, cycles)


def _strong_components(onward: dict[Meeting, list[Meeting]]) -> Iterator[list[Meeting]]:
    """Tarjan's algorithm, without recursion: a pipeline's chain can be thousands of ranks long."""
    order: dict[Meeting, int] = {}
    lowest: dict[Meeting, int] = {}
    unplaced: list[Meeting] = []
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
