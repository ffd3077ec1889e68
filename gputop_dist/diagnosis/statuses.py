"""Each rank's row, and the list of who waits for whom."""

from collections.abc import Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.pace.pacing import Pace
from gputop_dist.diagnosis.waits.pending_calls import PendingCall
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.assessment import Condition, RankCall, RankStatus, WaitEdge
from gputop_dist.model.collectives import UNNAMED_OP, Collective
from gputop_dist.model.faults import FaultKind
from gputop_dist.model.state import RankState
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
    for rank, state in job.ranks.items():
        wait = waiting.waits.get(rank)
        phase = state.phase if job.world_size > 1 or state.phase == "imports" else None
        condition: Condition
        if state.death:
            condition = "exited"
        elif state.is_blind:
            condition = "unknown"
        elif state.is_stopped:
            condition = "stopped"
        elif rank in blamed:
            condition = blamed[rank]
        elif wait and _is_noticeable(wait, waiting):
            condition = "waiting"
        else:
            condition = "starting" if phase and verdict.status == "starting" else "running"
        call = _awaited(state, wait) if wait else _latest(state)
        site = state.stack.site if state.stack else None
        statuses[rank] = RankStatus(
            condition, phase, call, state.calls, site, pace.wait_shares.get(rank), state.exception,
            state.place, state.time_use, pace.time_shares(state),
            state.uses_gpu and job.world_size > 1 and not pace.is_timed,
            state.progress, None if verdict.status in policy.FINAL_STATUSES else state.ends_at,
        )  # fmt: skip
    return statuses


def edges_of(
    calls: Sequence[PendingCall], waiting: Waiting, statuses: dict[int, RankStatus]
) -> tuple[WaitEdge, ...]:
    edges = []
    for call in calls:
        if not _is_noticeable(call.wait, waiting):
            continue
        arrived = set(call.waiters)
        parts = [[rank for rank in side if rank in arrived] for side in call.sides]
        for part in filter(None, parts or [call.waiters]):
            own, awaited = set(part), statuses[part[0]].call
            across = [rank for side in call.sides for rank in side if rank not in own]
            assert awaited is not None
            targets = tuple(sorted({*call.targets, *call.hidden, *across}))
            edges.append(WaitEdge(tuple(part), awaited, targets))
    return tuple(edges)


def _is_noticeable(wait: Wait, waiting: Waiting) -> bool:
    return waiting.job.now - wait.since >= policy.NOTICEABLE_SECONDS or waiting.job.from_dumps


def _awaited(state: RankState, wait: Wait) -> RankCall:
    if wait.entry is not None:
        return _recorded(state, wait.entry, pending=True)
    peer = wait.transfers[0].peer if wait.transfers else None
    op = None if wait.op == UNNAMED_OP else wait.op
    group = wait.group.name if wait.group else None
    inferred = wait.site_inferred and wait.site is not None
    issued = state.calls.issued.get(wait.group, wait.seq) if wait.group else wait.seq
    return RankCall(op, group, wait.seq, peer, True, wait.since, wait.site, inferred, issued)


def _latest(state: RankState) -> RankCall | None:
    calls = state.calls
    if calls.history:
        entry = calls.pending[0] if calls.pending else calls.history[-1]
        return _recorded(state, entry, pending=bool(calls.pending))
    group = max(calls.issued, key=calls.issued.__getitem__, default=None)
    if group is None or not calls.issued[group]:
        return None
    issued, since = calls.issued[group], state.still_since if state.is_dated else None
    pending = calls.groups[group].is_busy
    return RankCall(None, group.name, issued, None, pending, since, None, last_issued=issued)


def _recorded(state: RankState, entry: Collective, pending: bool) -> RankCall:
    operation, site = entry.operation, entry.operation.site
    group = state.calls.group_of(operation)
    # On a GPU, backward's collectives come from a thread with no frames of the user's.
    inferred = state.location if pending and site is None else None
    return RankCall(
        operation.op,
        operation.group,
        None if operation.traits.is_p2p else entry.seq,
        operation.peer,
        pending,
        entry.created,
        site or inferred,
        inferred is not None,
        state.calls.issued.get(group) if group else None,
        entry,
    )
