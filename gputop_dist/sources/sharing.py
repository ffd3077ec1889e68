"""Keeps one copy of what many ranks and hosts have in common."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

from gputop_dist.model.units import LARGEST_WORLD, Members, RankNumber, Size

H = TypeVar("H", bound=Hashable)
Runs = tuple[tuple[RankNumber, Size, int], ...]
"""A group's members, as runs of first rank, count and step."""
_MOST_POOLED = 200_000
_MOST_MEMBERS = 8 * LARGEST_WORLD


@lru_cache(maxsize=64)
def runs_of(ranks: Members) -> Runs:
    start, runs = 0, []
    while start < len(ranks):
        step = ranks[start + 1] - ranks[start] if start + 1 < len(ranks) else 1
        end = start + 1
        while step and end < len(ranks) and ranks[end] - ranks[end - 1] == step:
            end += 1
        runs.append((ranks[start], end - start, step or 1))
        start = end
    return tuple(runs)


class Pool:
    def __init__(self) -> None:
        self._values: dict[Hashable, Hashable] = {}
        self._members: dict[Runs, Members] = {}
        self._member_count = 0

    def shared(self, value: H) -> H:
        """Return the first value seen that equals this one."""
        if len(self._values) > _MOST_POOLED:
            self._values.clear()
        return cast(H, self._values.setdefault(value, value))

    def members(self, runs: Runs) -> Members:
        if runs not in self._members:
            total = self._member_count + sum(count for _, count, _ in runs)
            ends = (first + (count - 1) * step for first, count, step in runs)
            if total > _MOST_MEMBERS or any(not 0 <= end < LARGEST_WORLD for end in ends):
                raise ValueError("absurd groups")
            self._member_count = total
            ranges = (range(first, first + count * step, step) for first, count, step in runs)
            self._members[runs] = tuple(rank for part in ranges for rank in part)
        return self._members[runs]
