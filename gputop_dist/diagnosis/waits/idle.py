"""A job that serves, and has nothing to serve."""

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.faults import AlarmAfter, Idle, StuckRanks
from gputop_dist.model.wait import Wait


def idleness(waiting: Waiting) -> Idle | None:
    """Every rank waits for outside input, or for a rank that does to pass it on."""
    job, waits = waiting.job, waiting.waits
    if job.unseen or any(s.may_train or s.death or s.is_blind for s in job.ranks.values()):
        return None
    if any(state.may_train_elsewhere for state in job.ranks.values()) and not waits:
        return None
    states = [state for rank, state in job.ranks.items() if rank not in waits]
    causes = [state.cause for state in states if state.cause and state.cause.awaits_input]
    if not states or len(causes) < len(states):
        return None
    ranks = tuple(state.rank for state in states)
    fed, rest = set(ranks), dict(waits)
    while rest:
        reached = {rank for rank, wait in rest.items() if _receives_from(wait, fed)}
        if not reached:
            return None
        fed |= reached
        rest = {rank: wait for rank, wait in rest.items() if rank not in reached}
    first, cause = states[0], causes[0]
    return Idle(
        since=max(state.moved_at for state in states),
        seen_until=job.now,
        alarm_after=AlarmAfter.NEVER,
        ranks=ranks,
        sites=tuple(state.location for state in states[: policy.MOST_SITES]),
        stuck=StuckRanks(ranks, cause.reason, first.location, first.pid, first.host),
        receivers=tuple(waits),
    )


def _receives_from(wait: Wait, ranks: set[int]) -> bool:
    """On NCCL a rank has left the call by the time that it waits, and its source is unknown."""
    if wait.transfers:
        return all(not t.sends and (t.peer is None or t.peer in ranks) for t in wait.transfers)
    return wait.traits.is_broadcast and (wait.source is None or wait.source in ranks)
