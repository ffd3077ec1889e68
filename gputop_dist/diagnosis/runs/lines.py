"""Which line of one run's code is which of another's.

A line that is added to a script moves all below it, so numbers alone would make those look new.
The lines of a function keep their order, though, and mostly what they do and how long that takes.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping

from gputop_dist.diagnosis import policy
from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Spot

_Doings = dict[Hashable, float]
"""The seconds of a step that one line spends in each part and library function."""
_Function = dict[Frame, _Doings]


def line_of(spot: Spot) -> Frame | None:
    return spot.site or spot.inner


def moved_lines(before: Mapping[Spot, float], after: Mapping[Spot, float]) -> dict[Frame, Frame]:
    """Return for the lines in `before` what they are in `after`. Both give seconds a step."""
    earlier, later, moved = _by_function(before), _by_function(after), dict[Frame, Frame]()
    for (file, name), lines in earlier.items():
        # A script may have been renamed, or a copy of it run.
        namesakes = [key for key in later if key[1] == name and key not in earlier]
        key = (file, name) if (file, name) in later else next(iter(namesakes), None)
        moved |= _aligned(lines, later[key]) if key else {}
    return moved


def _by_function(seconds: Mapping[Spot, float]) -> dict[tuple[str, str], _Function]:
    functions: dict[tuple[str, str], _Function] = defaultdict(dict)
    for spot, spent in seconds.items():
        if line := line_of(spot):
            doings = functions[line.named_code].setdefault(line, defaultdict(float))
            doings[spot.part, spot.inner.named_code if spot.inner else None] += spent
    return functions


def _aligned(before: _Function, after: _Function) -> dict[Frame, Frame]:
    """Return the pairs, in order, that are most alike. It is a weighted common subsequence."""
    olds, news = (_costliest_in_order(lines) for lines in (before, after))
    best: dict[tuple[int, int], tuple[float, tuple[tuple[Frame, Frame], ...]]] = defaultdict(
        lambda: (0.0, ())
    )
    for (row, old), (column, new) in itertools.product(enumerate(olds), enumerate(news)):
        score, pairs = best[row - 1, column - 1]
        likeness = _likeness(before[old], after[new])
        likeness *= policy.SAME_LINE_WEIGHT if old.line == new.line else 1.0
        paired = (score + likeness, (*pairs, (old, new))) if likeness else (0.0, ())
        choices = best[row - 1, column], best[row, column - 1], paired
        best[row, column] = max(choices, key=lambda choice: choice[0])
    return dict(best[len(olds) - 1, len(news) - 1][1])


def _costliest_in_order(lines: _Function) -> list[Frame]:
    costliest = sorted(lines, key=lambda line: -sum(lines[line].values()))[: policy.MOST_CHECKED]
    return sorted(costliest, key=lambda line: line.line)


def _likeness(one: _Doings, other: _Doings) -> float:
    """Return the time that both spend alike, and less of it the more their totals differ."""
    shared = sum(min(spent, other.get(doing, 0.0)) for doing, spent in one.items())
    less, more = sorted((sum(one.values()), sum(other.values())))
    return shared * math.sqrt(less / more) if shared else 0.0
