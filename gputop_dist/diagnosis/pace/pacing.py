"""Why a job that moves is slow: its data, a straggler, its collectives, or something new."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.pace.arrivals import Arrivals
from gputop_dist.diagnosis.pace.gpu_work import GpuWork
from gputop_dist.diagnosis.pace.habits import Habits
from gputop_dist.diagnosis.pace.loading import all_wait_for_data, input_bound
from gputop_dist.diagnosis.pace.slowdown import Slowdowns
from gputop_dist.diagnosis.pace.step_rate import StepRates
from gputop_dist.diagnosis.pace.stragglers import Stragglers, WaitSums
from gputop_dist.diagnosis.pace.traffic import communication_bound
from gputop_dist.diagnosis.pace.transfers import Transfers
from gputop_dist.model.assessment import StepRate
from gputop_dist.model.findings import CommunicationBound, Finding, Overhead, Straggler
from gputop_dist.model.profile import Shares
from gputop_dist.model.state import JobState, RankState
from gputop_dist.model.work import MAKING_CALLS


class Pace(Struct, frozen=True):
    wait_shares: dict[int, float] = {}
    rate: StepRate | None = None
    findings: tuple[Finding, ...] = ()
    peer_shares: dict[int, float] = {}
    """Of each rank's time, how much its GPU is known to wait for the others."""
    is_timed: bool = False
    """That is then all of it."""
    awaits_profiles: bool = False
    """A straggler is held back until they show whether all ranks are slow alike."""
    overheads: tuple[Overhead, ...] = ()
    """These stand while the job is busy too, as it is during each long compilation."""

    def with_peers_apart(self, shares: Shares, rank: int) -> Shares:
        """A host that waits for its GPU cannot see whether that computes or waits for a peer."""
        if not shares["gpu"]:
            return shares
        hidden = self.peer_shares[rank] - shares["communication"]
        moved = max(0.0, min(shares["gpu"], hidden))
        return shares | {
            "gpu": shares["gpu"] - moved,
            "communication": shares["communication"] + moved,
        }


class Pacing:
    def __init__(self) -> None:
        self._arrivals = Arrivals()
        self._stragglers = Stragglers()
        self._gpu_work = GpuWork()
        self._transfers = Transfers()
        self._habits = Habits()
        self._inside: deque[float] = deque(maxlen=policy.LOOKS_KEPT)
        """At each look, the share of ranks that were idle inside a collective on the CPU."""
        self._leader: int | None = None
        self._rates, self._slowdowns = StepRates(), Slowdowns()
        self._pace = Pace()
        self._reviewed_at = self._all_starved_at = 0.0

    def update(self, job: JobState) -> Pace:
        states = [state for state in job.ranks.values() if not state.death]
        if not states:
            return self._pace
        self._note_steps(states)
        self._habits.note(states)
        if len(job.ranks) <= policy.MOST_RANKS_TIMED:
            self._stragglers.note(self._arrivals.timed_calls(job), states)
            if job.is_thinned:
                self._stragglers = Stragglers()  # What is left of the calls is no fair sample.
            self._gpu_work.note(job)
            self._transfers.note(job.now, states)
            if all(state.work == MAKING_CALLS for state in states):
                self._inside.append(fmean(state.training.idles_in_call for state in states))
        if job.now - self._reviewed_at >= policy.PACE_REVIEW_SECONDS:
            self._reviewed_at = job.now
            self._pace = self._review(job, states)
        return self._pace

    def _note_steps(self, states: Sequence[RankState]) -> None:
        leader = states[0]
        if leader.rank != self._leader:
            self._leader, self._rates, self._slowdowns = leader.rank, StepRates(), Slowdowns()
        steps = leader.training.time_use.newest.steps if leader.training.time_use else None
        self._rates.note(leader, steps)
        self._slowdowns.note(states, steps)

    def _review(self, job: JobState, states: Sequence[RankState]) -> Pace:
        rate, sums = self._rates.rate(states[0]), self._stragglers.sums(len(job.ranks))
        starved = input_bound(states, self._gpu_work.at_work())
        if all_wait_for_data(states):
            self._all_starved_at = job.now
        held_up = self._in_collectives(job, states, sums, rate)
        is_late = isinstance(held_up, Straggler) and not held_up.on_gpu
        awaits_profiles = is_late and any(map(_needs_its_profile, states))
        held_up = None if awaits_profiles else held_up
        is_timed = sums.transfer_share > 0
        peer_shares = sums.shares if is_timed or isinstance(held_up, Straggler) else {}
        if isinstance(held_up, CommunicationBound):
            # Short of that, a transfer may well be hidden behind computing.
            peer_shares = {rank: own + sums.transfer_share for rank, own in peer_shares.items()}
        findings = tuple(filter(None, (self._slowdowns.finding, starved, held_up)))
        # A GPU rests while its rank waits for data, whatever else the rank does.
        resting = {} if starved else self._gpu_work.resting_shares()
        overheads = tuple(self._habits.findings(job.now, resting))
        return Pace(sums.shares, rate, findings, peer_shares, is_timed, awaits_profiles, overheads)

    def _in_collectives(
        self, job: JobState, states: Sequence[RankState], sums: WaitSums, rate: StepRate | None
    ) -> Finding | None:
        if job.now - self._all_starved_at < policy.PACE_WINDOW_SECONDS:
            sums = self._stragglers.sums(len(job.ranks), since=self._all_starved_at)
        if not sums.is_long_enough or all(map(_only_hands_out_input, states)):
            return None
        # In a pipeline some stage is always last, and the waits in send and recv are not timed.
        sends = self._transfers.are_regular(since=min(call.time for call in sums.calls))
        if not sends and (found := self._stragglers.finding(job, sums, rate)):
            return found
        share = sums.transfer_share or self._idle_inside(states) - fmean(sums.shares.values())
        if share >= policy.COMMUNICATION_SHARE:
            return communication_bound(job, states[0], min(share, 1.0), rate)
        return None if sends or sums.transfer_share else self._gpu_work.busiest(job)

    def _idle_inside(self, states: Sequence[RankState]) -> float:
        """Of collectives on the CPU. One on a GPU holds the host for that GPU's other work too."""
        shares = [s.training.time_use.shares if s.training.time_use else None for s in states]
        on_stream = any(group.on_stream for group in states[0].calls.groups)
        if all(shares) and not any(state.resources.uses_gpu for state in states) and not on_stream:
            return fmean(own["communication"] for own in shares if own)
        return fmean(self._inside) if len(self._inside) >= policy.LEAST_LOOKS else 0.0


def _needs_its_profile(state: RankState) -> bool:
    """With workers, or ahead of a GPU, a rank can be late without being slower."""
    use = state.training.time_use
    if use is None or not (state.resources.workers_memory or state.resources.uses_gpu):
        return False
    return state.seen_at - use.profiles[0].until < policy.LEAST_INPUT_SECONDS


def _only_hands_out_input(state: RankState) -> bool:
    """In a server with little to do, the rank that listens is always the last."""
    recent = state.calls.history[-policy.MOST_CHECKED :]
    return not state.training.takes_part and all(
        entry.operation.traits.is_broadcast for entry in recent
    )
