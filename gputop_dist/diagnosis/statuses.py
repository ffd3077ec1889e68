"""Each rank's row, and the list of who waits for whom."""

from collections.abc import Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.pace.pacing import Pace
from gputop_dist.diagnosis.waits.pending_calls import PendingCall
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.assessment import Condition, RankStatus, WaitEdge
from gputop_dist.model.faults import FaultKind
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.state import JobState
from gputop_dist.model.verdict import Verdict
from gputop_dist.model.wait import Wait

_OF_CULPRITS: dict[FaultKind | None, Condition] = {
    "mismatch": "diverged",
    "cycle": "diverged",
    "busy": "running",
    "idle": "waiting",
}


def statuses_of(waiting: Waiting, verdict: Verdict, pace: Pace) -> dict[int, RankStatus]:
    job, statuses = waiting.job, {}
    blamed: dict[int, Condition] = {}
    for fault in reversed(verdict.faults):
        blamed |= dict.fromkeys(fault.ranks, _OF_CULPRITS.get(fault.kind, "stalled"))
    waits, wait_shares, is_alone = waiting.waits, pace.wait_shares, job.world_size <= 1
    is_starting, is_final = verdict.status == "starting", verdict.status in policy.FINAL_STATUSES
    may_hide_peers = not (is_alone or pace.is_timed)
    for rank, state in job.ranks.items():
        wait, phase, call, use = waits.get(rank), state.phase, state.call, state.time_use
        if is_alone and phase != "imports":
            phase = None
        condition: Condition
        if state.death:
            condition = "exited"
        elif state.is_blind:
            condition = "unknown"
        elif state.is_stopped:
            condition = "stopped"
        elif rank in blamed:
            condition = blamed[rank]
        elif wait and _is_noticeable(wait, job):
            condition = "waiting"
        else:
            condition = "starting" if phase and is_starting else "running"
        if wait is not state.wait:
            since = state.still_since if state.is_dated else None
            call = call_of(state.calls, wait, state.location, since)
        shares = use.shares if use else None
        if shares and rank in pace.peer_shares:
            shares = pace.with_peers_apart(shares, rank)
        statuses[rank] = RankStatus(
            condition, phase, call, state, state.site, wait_shares.get(rank), state.exception,
            state.place, use, shares, may_hide_peers and state.uses_gpu,
            state.progress, None if is_final else state.ends_at,
        )  # fmt: skip
    return statuses


def edges_of(
    calls: Sequence[PendingCall], waiting: Waiting, statuses: dict[int, RankStatus]
) -> tuple[WaitEdge, ...]:
    edges = []
    for call in calls:
        if not _is_noticeable(call.wait, waiting.job):
            continue
        arrived = set(call.waiters if call.sides else ())
        parts = [[rank for rank in side if rank in arrived] for side in call.sides]
        for part in filter(None, parts or [call.waiters]):
            own, awaited = set(part if call.sides else ()), statuses[part[0]].call
            across = [rank for side in call.sides for rank in side if rank not in own]
            assert awaited is not None
            targets = tuple(sorted({*call.targets, *call.hidden, *across}))
            edges.append(WaitEdge(tuple(part), awaited, targets))
    return tuple(edges)


def _is_noticeable(wait: Wait, job: JobState) -> bool:
    return job.now - wait.since >= policy.NOTICEABLE_SECONDS or not job.coverage.over_time
