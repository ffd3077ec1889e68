"""Whether a rank's latest call keeps to the repeating pattern of its own history."""

import itertools
from collections.abc import Hashable, Sequence
from enum import Enum, auto

from gputop_dist.diagnosis import policy
from gputop_dist.model.collectives import Collective

Key = Hashable


def call_key(entry: Collective) -> Key:
    """The same for every pass through one call of the program, on any rank."""
    operation = entry.operation
    place = tuple((frame.file, frame.line) for frame in operation.path) or operation.shapes
    return operation.traits.family, place


def own_keys(history: Sequence[Collective], last: Collective) -> list[Key]:
    """The unbroken run of a rank's calls that ends with `last`, told apart by group and peer."""
    end = next(at for at in range(len(history) - 1, -1, -1) if history[at] == last)
    start = end
    while start and not 1 < history[start].id - history[start - 1].id < 1 << 32:
        start -= 1
    known: dict[object, Key] = {}
    for entry in history[start : end + 1]:
        if entry.operation not in known:
            known[entry.operation] = entry.operation.group, entry.operation.peer, call_key(entry)
    return [known[entry.operation] for entry in history[start : end + 1]]


class Fit(Enum):
    """How a call fits the pattern of those before it."""

    UNKNOWN = auto()
    KEEPS = auto()
    DEPARTS = auto()
    """It made a call that never came at this point before."""
    SKIPS = auto()
    """It went straight to a call that has always come later."""


def fit_of(keys: Sequence[Key]) -> Fit:
    """Judges the last of `keys` by those before it."""
    if len(keys) <= policy.LEAST_REPEATS:
        return Fit.UNKNOWN
    *past, current = keys
    visits = [at for at, key in enumerate(past[:-1]) if key == past[-1]]
    successors = [past[at + 1] for at in visits]
    if len(successors) < 2:
        return Fit.UNKNOWN
    if current in successors:
        return _rhythm(successors, current)
    followed = all(current in past[at + 2 : at + 2 + policy.LONGEST_SKIP] for at in visits[-3:-1])
    return Fit.SKIPS if followed and past[-1] != successors[-1] else Fit.DEPARTS


def _rhythm(successors: list[Key], current: Key) -> Fit:
    """A branch that is taken on every n-th pass, as the end of an epoch or of the layers is."""
    kinds = list(dict.fromkeys(successors))
    if len(kinds) != 2:
        return Fit.KEEPS
    rare = min(kinds, key=successors.count)
    taken = [at for at, key in enumerate(successors) if key == rare]
    periods = {later - earlier for earlier, later in itertools.pairwise(taken)}
    if len(taken) < policy.LEAST_REPEATS or len(periods) != 1:
        return Fit.KEEPS
    since, period = len(successors) - taken[-1], periods.pop()
    if since > period or (since == period) == (current == rare):
        return Fit.KEEPS
    return Fit.DEPARTS if current == rare else Fit.SKIPS


def find_shift(first: dict[int, Key], second: dict[int, Key]) -> int | None:
    """The earliest number from which one history is the other with a few calls put in front.

    Both map sequence numbers to calls. Ranks may rightly call from different lines, so a plain
    difference is not enough.
    """
    if not first or not second:
        return None
    end = min(max(first), max(second))
    seen: set[tuple[Key, Key]] = set()
    for seq in sorted(first.keys() & second.keys()):
        pair = first[seq], second[seq]
        if pair[0] != pair[1] and pair not in seen and seq > end - policy.LONGEST_LOOKBACK:
            for longer, shorter in ((first, second), (second, first)):
                if any(
                    _follows(longer, shorter, seq, by) for by in range(1, policy.LONGEST_SKIP + 1)
                ):
                    return seq
        seen.add(pair)
    return None


def _follows(longer: dict[int, Key], shorter: dict[int, Key], start: int, by: int) -> bool:
    overlap = range(start, min(max(shorter), max(longer) - by) + 1)
    return bool(overlap) and all(
        seq in shorter and longer.get(seq + by) == shorter[seq] for seq in overlap
    )
