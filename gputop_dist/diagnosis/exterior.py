"""The verdict on a job none of whose ranks may be read.

No call can be seen, so there is no wait graph. A rank is named only if it alone differs from the
rest, and in a way that no rank which waits for another would.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.resources.gpus import hardware_of
from gputop_dist.model import verdict as grounds
from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.faults import AlarmAfter, Fault
from gputop_dist.model.outline import Outline
from gputop_dist.model.outside_faults import (
    Bearing,
    BusyFromOutside,
    DoubtFromOutside,
    OddFromOutside,
    OutsideDoubt,
    StillFromOutside,
)
from gputop_dist.model.state import JobState, RankState
from gputop_dist.model.unavailable import refusal_among
from gputop_dist.model.verdict import Verdict


class FromOutside:
    def __init__(self, job: JobState, outlines: dict[int, Outline]) -> None:
        self._job, self._outlines = job, outlines
        self._states = [job.ranks[rank] for rank in outlines]
        self._now = min(state.seen_at for state in self._states)
        self._refusal = refusal_among(job.unavailable)
        self._advanced_at = max(own.advanced_at or 0.0 for own in outlines.values())
        self._has_trained = any(own.has_trained for own in outlines.values())
        self._watched_since = max(own.watched_since for own in outlines.values())

    @property
    def is_dated(self) -> bool:
        return all(own.is_dated for own in self._outlines.values())

    @property
    def seconds_without_advance(self) -> float:
        return self._now - (self._advanced_at or self._watched_since)

    def verdict(self, point: float) -> Verdict | None:
        """Judge a job with no fault that is old enough to tell. None while it is too early."""
        outlines, job = self._outlines, self._job
        advancing = tuple(
            r for r, o in outlines.items() if self._now - (o.advanced_at or 0) < point
        )
        in_step = not job.unseen or all(own.by_collectives for own in outlines.values())
        is_healthy = len(advancing) == len(outlines) and in_step
        if len(advancing) < len(outlines) and self._now - self._watched_since < point:
            return None
        found = grounds.SeenFromOutside(advancing, self._bearings(), job.unseen, self._refusal)
        return Verdict("healthy" if is_healthy else "unknown", found)

    def faults(self) -> list[Fault]:
        outlines = self._outlines
        odd = self._odd_by_gpu() or self._odd_by_host()
        workers = [rank for rank, own in outlines.items() if own.work]
        if workers and (odd is None or workers != [odd.rank]):
            return []
        since = max(own.moved_at for rank, own in outlines.items() if rank not in workers)
        doubt = None if workers else self._doubt(odd, since)
        is_named = odd and not doubt and (odd.death or outlines[odd.rank].is_numbered)
        kind: type[StillFromOutside] = OddFromOutside if is_named else StillFromOutside
        kind = BusyFromOutside if workers else DoubtFromOutside if doubt else kind
        fault = kind(
            since=since,
            seen_until=self._now,
            alarm_after=AlarmAfter.NEVER if workers or doubt else self._alarm_after(odd),
            ranks=(odd.rank,) if odd and is_named else (),
            needs_watching=self._now - self._watched_since < policy.LEAST_WATCH_OF_A_STANDSTILL,
            bearings=self._bearings(odd),
            odd_pid=odd.pid if odd else None,
            doubt=doubt,
            is_dated=self.is_dated,
            has_trained=self._has_trained,
            output_at=max(own.output_at or 0.0 for own in outlines.values()) or None,
            refusal=self._refusal,
            hardware=hardware_of(self._job, self._states, with_traps=odd is None),
        )
        return [fault]

    def _alarm_after(self, odd: RankState | None) -> AlarmAfter:
        """A loop that polls and one that gets on slowly look alike, so both are given longer."""
        waits = {self._blocked_on(state) for state in ([odd] if odd else self._states)}
        is_slow = BlockedOn.POLLING in waits or not waits.isdisjoint(policy.SLOW_WAITS)
        # Before a backward pass, all GPUs may rightly wait for minutes, as weights are sent round.
        is_slow |= waits == {BlockedOn.GPU} and not self._has_trained
        return AlarmAfter.SLOW_STALL if is_slow else AlarmAfter.STALL

    def _blocked_on(self, state: RankState) -> BlockedOn:
        if state.death:
            return BlockedOn.EXITED if state.death.was_seen else BlockedOn.EXITED_EARLIER
        return self._outlines[state.rank].blocked_on

    def _odd_by_gpu(self) -> RankState | None:
        """All GPUs but one spin in a kernel that waits, so that one has not come to the call."""
        others = [s for s in self._job.ranks.values() if self._blocked_on(s) is not BlockedOn.GPU]
        if len(others) != 1 or len(self._job.ranks) < 2:
            return None
        if others[0].death:
            return others[0]
        own = self._outlines[others[0].rank]
        # Of two ranks, the idle one may be waiting on the host for the other, whose GPU is stuck.
        in_gloo = own.has_gloo and own.blocked_on is BlockedOn.LOCK
        may_await_peer = not own.work and (in_gloo or own.blocked_on in policy.MAY_BE_A_STORE)
        if may_await_peer and self._job.world_size == 2:
            return None
        return others[0] if own.gpu_load in ("rests", "works") else None

    def _odd_by_host(self) -> RankState | None:
        """All ranks but one sleep without waking, as they do in a collective on the CPU.

        So does a rank that is stuck on a lock. The odd one could be waiting for that one, unless it
        does what no waiting rank does.
        """
        others = [state for state in self._states if not self._lies_still(state)]
        if len(others) != 1 or len(self._states) < 2 or self._job.unseen:
            return None
        own = self._outlines[others[0].rank]
        if own.work:  # Of two ranks, the one that computes may only be polling for the other.
            is_its_own = own.main_leads and own.main_works
            return others[0] if is_its_own and len(self._states) > 2 else None
        return others[0] if own.main_leads and own.blocked_on in policy.AWAITS_NO_RANK else None

    def _lies_still(self, state: RankState) -> bool:
        own = self._outlines[state.rank]
        is_asleep = own.blocked_on is BlockedOn.LOCK and not (own.work or own.wakes)
        return is_asleep and own.main_leads

    def _doubt(self, odd: RankState | None, since: float) -> OutsideDoubt | None:
        """Return what else than a hang would look the same from outside."""
        outlines = self._outlines.values()
        on_hosts = [s for s in self._states if self._blocked_on(s) is not BlockedOn.GPU]
        waits = {self._blocked_on(state) for state in on_hosts}
        if self._job.unseen and (odd is None or not waits.isdisjoint(policy.MAY_BE_FOR_A_RANK)):
            return "unseen_ranks"
        if len(on_hosts) == len(self._states):
            if any((own.talked_at or 0.0) > since + policy.NOTICEABLE_SECONDS for own in outlines):
                return "traffic"
            if all(own.wakes for own in outlines) and waits != {BlockedOn.LOADER}:
                return "polling"
        is_alone = self._job.world_size <= 1 and bool(on_hosts)
        all_rest = all(own.gpu_load == "rests" for own in outlines)
        may_serve = all_rest or not waits.isdisjoint(policy.MAY_AWAIT_INPUT)
        return "input" if is_alone or (may_serve and not self._has_trained) else None

    def _bearings(self, odd: RankState | None = None) -> Sequence[Bearing]:
        """Group the ranks by what they are seen to do, with the odd one first."""
        alike: dict[Bearing, list[int]] = {}
        for state in sorted(self._job.ranks.values(), key=lambda state: state is not odd):
            work = None if state.death else self._outlines[state.rank].work
            on = None if work else self._blocked_on(state)
            rests = not state.death and self._outlines[state.rank].gpu_load == "rests"
            alike.setdefault(Bearing((), on, work, rests), []).append(state.rank)
        return tuple(bearing._replace(ranks=tuple(ranks)) for bearing, ranks in alike.items())


def from_outside(job: JobState) -> FromOutside | None:
    """Return None if some living rank can be read, or shows not even its exterior."""
    outlines = {}
    for state in job.ranks.values():
        if not state.death:
            if state.outline is None or not state.is_blind:
                return None
            outlines[state.rank] = state.outline
    is_any_lost = any(host.problem for host in job.hosts.values())
    return FromOutside(job, outlines) if outlines and not is_any_lost else None


def without_guessed_ranks(verdict: Verdict, job: JobState) -> Verdict:
    """A rank that has died or is stopped is sure to be at fault, but its number may be wrong."""
    named = [job.ranks[rank] for rank in verdict.ranks if rank in job.ranks]
    guessed = tuple((s.rank, s.pid) for s in named if s.outline and not s.outline.is_numbered)
    return replace(verdict, ranks=(), guessed=guessed) if guessed else verdict
