"""Which side of a disagreement diverged. There are two signs: being few, and breaking a habit."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.groups import JobGroup
from gputop_dist.diagnosis.ledger import is_numbered
from gputop_dist.diagnosis.meetings import signature
from gputop_dist.diagnosis.patterns import Habit, Key, call_key, find_shift, habit_of, own_keys
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.collectives import Collective
from gputop_dist.model.wording import named

WITNESSES = 3
"""Of each side, the histories of this many of its lowest ranks are read."""
_MOST_CHECKED = 64


class Judgement(NamedTuple):
    guilty: tuple[int, ...]
    """Indices of sides. Empty if it cannot be told."""
    reason: str
    contested: bool = False


def judge(sides: Sequence[Sequence[int]], habits: Sequence[Habit], absent: int = 0) -> Judgement:
    """`absent` counts the members that have not shown their side, and could change the vote."""
    largest = max(range(len(sides)), key=lambda at: len(sides[at]))
    others = tuple(at for at in range(len(sides)) if at != largest)
    few = others if len(sides[largest]) > sum(len(sides[at]) for at in others) + absent else ()
    odd = tuple(at for at, habit in enumerate(habits) if habit in (Habit.BROKEN, Habit.SKIPPED))
    if not all(habit is Habit.KEPT for at, habit in enumerate(habits) if at not in odd):
        odd = ()
    if len(odd) == len(sides):
        odd = ()
    skipped = bool(odd) and all(habits[at] is Habit.SKIPPED for at in odd)

    def who(indices: Sequence[int], one: str, many: str) -> str:
        return named((rank for at in indices for rank in sides[at]), one, many)

    departs = who(odd, "departs from its", "depart from their") + " own repeating pattern"
    if few and odd == few:
        return Judgement(few, f"{departs}, and the majority does not")
    if few and (not odd or set(odd) < set(few)):
        return Judgement(few, who(few, "is", "are") + " in the minority")
    if odd and skipped:
        return Judgement(odd, f"{departs}, by leaving out a call that has always come here")
    if odd and not few and not (absent and absent >= sum(len(sides[at]) for at in odd)):
        return Judgement(odd, departs)
    if odd and few:
        return Judgement((), f"{who(few, 'is', 'are')} in the minority, but {departs}", True)
    return Judgement((), "neither numbers nor history show which side is wrong")


def side_habit(scene: Scene, entries: dict[int, Collective], side: Sequence[int]) -> Habit:
    """What a few ranks of the side agree on."""
    ranks = [rank for rank in sorted(side)[:WITNESSES] if rank in entries]
    habits = {habit_of(own_keys(scene.ranks[r].ledger.history, entries[r])) for r in ranks}
    if habits == {Habit.BROKEN, Habit.SKIPPED}:
        return Habit.BROKEN
    return habits.pop() if len(habits) == 1 else Habit.UNKNOWN


def size_habit(view: RankView, entry: Collective) -> Habit:
    """Whether this call has always had the size and type that it has now."""
    operation = entry.operation
    earlier = [
        signature(other.operation)
        for other in view.ledger.history
        if other.id < entry.id
        and (other.operation.group, other.operation.op) == (operation.group, operation.op)
        and other.operation.path == operation.path
    ]
    if len(earlier) < 2:
        return Habit.UNKNOWN
    if signature(operation) in earlier:
        return Habit.KEPT
    return Habit.BROKEN if len(set(earlier)) <= len(earlier) // 2 else Habit.UNKNOWN


def numbered_keys(view: RankView, group: JobGroup, until: int) -> dict[int, Key]:
    ledger = view.ledger
    return {
        entry.seq: call_key(entry)
        for entry in ledger.history
        if entry.seq <= until and is_numbered(entry) and ledger.group_of(entry.operation) is group
    }


def first_parting(
    scene: Scene, group: JobGroup, sides: Sequence[Sequence[int]], seq: int
) -> tuple[int, dict[int, Collective]] | None:
    """An earlier collective from which two sides have been out of step, and their entries there."""
    if len(sides) != 2:
        return None
    first, second = (numbered_keys(scene.ranks[min(side)], group, seq) for side in sides)
    parting = find_shift(first, second)
    if parting is None or parting >= seq:
        return None
    entries = {}
    for side, keys in zip(sides, (first, second), strict=True):
        for rank in side[:_MOST_CHECKED]:
            entry = scene.ranks[rank].ledger.entry_at(group, parting)
            if entry is not None and call_key(entry) != keys[parting]:
                return None
            if entry is not None:
                entries[rank] = entry
    return parting, entries
