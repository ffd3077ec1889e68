"""How many steps a job makes in a second: by a counter of them, or as its collectives show."""

import itertools
import operator
from collections import Counter, deque
from collections.abc import Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.model.assessment import StepRate
from gputop_dist.model.collectives import Collective
from gputop_dist.model.profile import Steps
from gputop_dist.model.state import RankState


class StepRates:
    """Of one rank."""

    def __init__(self) -> None:
        self._counts: deque[Steps] = deque()
        self._trained_at = self._resumed_at = 0.0

    def note(self, state: RankState, steps: Steps | None) -> None:
        """A step that spans an evaluation or a checkpoint says nothing of the pace."""
        counts, training = self._counts, state.training
        if training.phase not in policy.PAUSE_PHASES or not training.backward_passes:
            self._trained_at = state.seen_at
        elif state.seen_at - self._trained_at >= policy.LONG_PAUSE_SECONDS:
            self._resumed_at = state.seen_at
            counts.clear()
        if steps and steps.at < self._resumed_at:
            return
        if steps and counts and not steps.goes_on_from(counts[-1]):
            counts.clear()
        if steps and not (counts and steps.count == counts[-1].count):
            counts.append(steps)
            while len(counts) > 2 and steps.at - counts[1].at >= policy.RATE_SECONDS:
                counts.popleft()

    def rate(self, state: RankState) -> StepRate | None:
        counted = self._counted(state.seen_at)
        if counted and counted.basis == "optimizer":
            return counted
        rounds = _rounds_a_second(state, self._resumed_at)
        # Accumulation, pipelines and activation checkpointing make several passes in a step.
        if rounds and (counted is None or policy.SEVERAL_PASSES * rounds < counted.per_second):
            return StepRate(rounds, "pattern")
        return counted

    def _counted(self, now: float) -> StepRate | None:
        if len(self._counts) < 2 or self._counts[-1].at <= self._counts[0].at:
            return None
        first, last = self._counts[0], self._counts[-1]
        rate = (last.count - first.count) / (last.at - first.at)
        return None if _is_old(now - last.at, rate) else StepRate(rate, last.basis)


def _rounds_a_second(state: RankState, since: float) -> float | None:
    """Like layers repeat within a pass, and a round holds at least the calls of one pass."""
    history, passes = state.calls.history[-policy.RATE_LOOKBACK :], state.training.backward_passes
    least = sum(state.calls.issued.values()) / passes / policy.PASS_MARGIN if passes else 0.0
    marks = _marks_of_backward(state, history)
    if len(marks) < 2 or (marks[-1] - marks[0]) / (len(marks) - 1) < least:
        period = _period(history, least) or len(history) + 1
        marks = list(range(len(history) - 1, -1, -period))[::-1]
    steps: list[float] = []
    for later, earlier in itertools.pairwise(reversed(marks)):
        if len(steps) >= 2 and history[-1].created - history[later].created > policy.RATE_SECONDS:
            break
        is_whole = history[later].id - history[earlier].id == later - earlier
        if is_whole and history[earlier].created >= since:
            steps.append(history[later].created - history[earlier].created)
    if len(steps) < 2 or sum(steps) <= 0:
        return None
    rate = len(steps) / sum(steps)
    return None if _is_old(state.seen_at - history[marks[-1]].created, rate) else rate


def _is_old(age: float, rate: float) -> bool:
    """Whether a rate is out of date, as when the job has gone on to an evaluation."""
    return age > max(policy.RATE_SECONDS, policy.LEAST_REPEATS / rate)


def _marks_of_backward(state: RankState, history: Sequence[Collective]) -> list[int]:
    counts = Counter(entry.operation for entry in history if entry.operation.from_backward)
    recurring = [operation for operation, count in counts.items() if count >= policy.LEAST_REPEATS]
    if not recurring:
        return []
    marker = min(recurring, key=counts.__getitem__)
    marks = [at for at, entry in enumerate(history) if entry.operation == marker]
    return marks[:: -_like_buckets(state, [history[at] for at in marks])][::-1]


def _like_buckets(state: RankState, marks: Sequence[Collective]) -> int:
    """How many of these a step has. The longest gap between them holds the next forward pass."""
    span = marks[-1].seq - marks[0].seq + 1
    if not state.training.backward_passes or span < len(marks):
        return 1
    # Logging makes a long gap at every n-th step too, but those steps are n passes.
    a_pass = marks[-1].seq * len(marks) / span / state.training.backward_passes
    gaps = [later.created - earlier.created for earlier, later in itertools.pairwise(marks)]
    most = min(policy.PASS_MARGIN * a_pass, policy.MOST_LIKE_BUCKETS, len(gaps) // 2)
    for count in range(2, int(most) + 1):
        steps = [gaps[end - count : end] for end in range(len(gaps), count - 1, -count)]
        phases = Counter(step.index(max(step)) for step in steps)
        # With a part of the true count, the longest gap of most steps would be a short one.
        typical = sum(gaps) / len(gaps)
        have_one = sum(max(step) > typical for step in steps)
        if 4 * min(have_one, phases.most_common(1)[0][1]) > 3 * len(steps):
            return count
    return 1


def _period(history: Sequence[Collective], least: float) -> int | None:
    operations = (entry.operation for entry in history)
    keys = [hash((own.group, own.op, own.path, own.thread)) for own in operations]
    to_beat = policy.PATTERN_AGREEMENT
    for period in range(1, len(keys) // policy.LEAST_REPEATS + 1):
        agreement = sum(map(operator.eq, keys, keys[period:])) / (len(keys) - period)
        if agreement > to_beat:
            if period >= least:
                return period
            to_beat = agreement  # A mere multiple of that period is no better.
    return None
