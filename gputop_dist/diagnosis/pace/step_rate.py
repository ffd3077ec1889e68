"""How many steps a job makes in a second, as far as its collectives show."""

import itertools
import operator
from collections import Counter
from collections.abc import Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.model.collectives import Collective


def steps_per_second(history: Sequence[Collective]) -> float | None:
    """A step is one backward pass, or else one round of the repeating pattern of calls."""
    history = history[-policy.RATE_LOOKBACK :]
    counts = Counter(entry.operation for entry in history if entry.operation.from_backward)
    recurring = [operation for operation, count in counts.items() if count >= policy.LEAST_REPEATS]
    if recurring:
        marker = min(recurring, key=counts.__getitem__)
        marks = [at for at, entry in enumerate(history) if entry.operation == marker]
    else:
        marks = list(range(len(history) - 1, -1, -(_period(history) or len(history) + 1)))[::-1]
    steps = [
        history[later].created - history[earlier].created
        for earlier, later in itertools.pairwise(marks[-policy.RATE_STEPS :])
        if history[later].id - history[earlier].id == later - earlier
    ]
    return len(steps) / sum(steps) if len(steps) >= 2 and sum(steps) > 0 else None


def _period(history: Sequence[Collective]) -> int | None:
    recent = (entry.operation for entry in history[-policy.PERIOD_LOOKBACK :])
    keys = [hash((operation.group, operation.op, operation.path)) for operation in recent]
    for period in range(1, len(keys) // policy.LEAST_REPEATS + 1):
        if sum(map(operator.eq, keys, keys[period:])) >= policy.PATTERN_AGREEMENT * (
            len(keys) - period
        ):
            return period
    return None
