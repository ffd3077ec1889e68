"""Adds up the steps of a run, and where the ranks were while those were made."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, get_args

from gputop_dist.model.profile import Profile, StepBasis, Steps, seconds_by_spot
from gputop_dist.model.run_summary import Estimate, RankTime, StepTime
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View

# A step is dated by the profiler's next sample, so no span of steps is known better than this.
_DATING_SECONDS = 0.05
_PARTS_OF_A_RUN = 10

_Times = dict[int, RankTime]


class _Stretch(NamedTuple):
    steps: float
    seconds: float
    paused: float = 0.0


class StepLedger:
    def __init__(self) -> None:
        self._stretches: dict[StepBasis, list[_Stretch]] = {b: [] for b in get_args(StepBasis)}
        self._between_steps: _Times = {}
        self._while_healthy: _Times = {}
        """For a job whose steps are not counted, and show only in its collectives."""
        self._profiles: dict[int, Profile] = {}
        self._since_last_step: _Times = {}
        self._last_step: tuple[int | None, Steps] | None = None
        self._last_move: float | None = None

    def interrupt(self) -> None:
        """Leave out the time since the last step, as it holds a stall or was not read."""
        self._since_last_step, self._last_step, self._last_move = {}, None, None

    def note(self, view: View) -> None:
        samples, new = view.snapshot.ranks, dict[int, Profile]()
        for sample in samples:
            if sample.profile and sample.profile.is_after(self._profiles.get(sample.rank)):
                new[sample.rank] = self._profiles[sample.rank] = sample.profile
        times = {rank: _time_in(profile) for rank, profile in new.items() if profile.counts}
        _add(self._since_last_step, times)
        if samples:
            self._note_steps(samples[0])
            self._note_pattern(view, samples[0], times)

    def _note_steps(self, leader: RankSample) -> None:
        steps = leader.profile.steps if leader.profile else None
        pid, last = self._last_step or (None, None)
        if steps is None or (last and pid == leader.pid and steps.at <= last.at):
            return
        if last and pid == leader.pid:
            seconds, paused = steps.at - last.at, _longest_pause(self._since_last_step)
            counts: dict[StepBasis, int] = {}
            if steps.passes and last.passes:
                counts["backward"] = steps.passes - last.passes
            if steps.goes_on_from(last):
                counts[steps.basis] = steps.count - last.count
            for basis in (basis for basis, count in counts.items() if count > 0):
                self._stretches[basis].append(_Stretch(counts[basis], seconds, paused))
            _add(self._between_steps, self._since_last_step)
        self._since_last_step, self._last_step = {}, (leader.pid, steps)

    def _note_pattern(self, view: View, leader: RankSample, times: _Times) -> None:
        rate, last = view.assessment.rate, self._last_move
        self._last_move = leader.still_since if view.verdict.status == "healthy" else None
        if last and self._last_move and (seconds := self._last_move - last) > 0:
            _add(self._while_healthy, times)
            if rate and rate.basis == "pattern":
                self._stretches["pattern"].append(_Stretch(seconds * rate.per_second, seconds))

    def step_times(self) -> dict[StepBasis, StepTime]:
        return {basis: _step_time(basis, own) for basis, own in self._stretches.items() if own}

    def time_by_rank(self) -> _Times:
        return self._between_steps or self._while_healthy


def _time_in(profile: Profile) -> RankTime:
    at_work = {spot: count for spot, count in profile.worker_counts if spot.part == "data"}
    return RankTime(seconds_by_spot([profile]), profile.samples, at_work)


def _add(totals: _Times, more: _Times) -> None:
    for rank, own in more.items():
        total = totals.setdefault(rank, RankTime())
        total.samples += own.samples
        for spot, seconds in own.seconds.items():
            total.seconds[spot] = total.seconds.get(spot, 0.0) + seconds
        for spot, count in own.workers.items():
            total.workers[spot] = total.workers.get(spot, 0) + count


def _longest_pause(times: _Times) -> float:
    """While one rank saves a checkpoint, the others are only seen to wait."""
    paused = (sum(s for spot, s in own.seconds.items() if spot.is_pause) for own in times.values())
    return max(paused, default=0.0)


def _step_time(basis: StepBasis, stretches: Sequence[_Stretch]) -> StepTime:
    steps, seconds = [own.steps for own in stretches], [own.seconds for own in stretches]
    training = [max(0.0, own.seconds - own.paused) for own in stretches]
    # A part of one or two stretches would show the error in dating a step.
    size = max(3, len(stretches) // _PARTS_OF_A_RUN)
    starts = range(0, max(1, len(stretches) - size + 1), size)
    parts = [sum(seconds[at : at + size]) / sum(steps[at : at + size]) for at in starts]
    whole, alone = _estimate(steps, seconds), _estimate(steps, training)
    return StepTime(basis, whole, alone, min(parts), max(parts))


def _estimate(steps: Sequence[float], seconds: Sequence[float]) -> Estimate:
    mean = sum(seconds) / sum(steps)
    misses = [spent - mean * count for count, spent in zip(steps, seconds, strict=True)]
    spread = statistics.stdev(misses) * math.sqrt(len(misses)) if misses[1:] else 0.0
    return Estimate(mean, max(spread, _DATING_SECONDS) / sum(steps))
