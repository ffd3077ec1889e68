"""Each rank's row, and the list of who waits for whom."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.pace.pacing import Pace
from gputop_dist.diagnosis.parties import waiters_of
from gputop_dist.diagnosis.waits.pending_calls import PendingCall
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.assessment import Condition, RankStatus, WaitEdge
from gputop_dist.model.faults import FaultKind
from gputop_dist.model.outline import Outline
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.state import JobState, RankState
from gputop_dist.model.verdict import AwaitingSignal, LastStep, Verdict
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
    if isinstance(verdict.grounds, AwaitingSignal):
        blamed = dict.fromkeys(verdict.grounds.stuck.ranks, "waiting")
    waits, wait_shares, is_alone = waiting.waits, pace.wait_shares, job.world_size <= 1
    is_starting = verdict.status == "starting"
    may_hide_peers, has_stopped = not (is_alone or pace.is_timed), verdict.has_stopped
    for rank, state in job.ranks.items():
        wait, call, training = waits.get(rank), state.call, state.training
        start_up = None if is_alone and state.start_up != "imports" else state.start_up
        condition = _condition(state, wait, job, blamed.get(rank))
        if wait is not state.waits.current:
            since = state.advance.still_since if state.advance.is_dated else None
            call = call_of(state.calls, wait, state.location, since)
        use, progress = training.time_use, training.progress
        shares = use.shares if use else None
        if shares and rank in pace.peer_shares:
            shares = pace.with_peers_apart(shares, rank)
        if progress and (has_stopped or state.death) and not training.step_is_current:
            progress = replace(progress, step=None)
        statuses[rank] = RankStatus(
            condition or ("starting" if start_up and is_starting else "running"), start_up, call,
            state, state.place.site if state.place else None, wait_shares.get(rank),
            state.exception, training.spot, use, shares,
            may_hide_peers and state.resources.uses_gpu, progress,
            None if has_stopped else training.ends_at, None if state.death else training.phase,
        )  # fmt: skip
    return statuses


def _condition(
    state: RankState, wait: Wait | None, job: JobState, blamed: Condition | None
) -> Condition | None:
    if state.death:
        return "exited"
    if state.is_blind:
        return (blamed or _from_outside(state.outline)) if state.outline else "unknown"
    if state.hold:
        return "stopped"
    return blamed or ("waiting" if wait and _is_noticeable(wait, job) else None)


def _from_outside(outline: Outline) -> Condition:
    if outline.gpu_load == "waits":
        return "waiting"
    return "running" if outline.work or outline.advanced_at == outline.moved_at else "unknown"


def last_step(verdict: Verdict, job: JobState) -> LastStep | None:
    """Return the step of the first rank that is named, if its row has to leave that out as old."""
    ranks = (verdict.ranks or job.ranks) if verdict.has_stopped else ()
    for state in filter(None, map(job.ranks.get, islice(ranks, 1))):
        progress = state.training.progress
        if progress and progress.step is not None and not state.training.step_is_current:
            return LastStep(state.rank, progress.step, progress.read_at)
    return None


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
            own = set(part if call.sides else ())
            across = [rank for side in call.sides for rank in side if rank not in own]
            targets = tuple(sorted({*call.targets, *call.hidden, *across}))
            waiters = waiters_of(part, waiting.waits) if call.sides else call.as_waiters
            for ranks in [line.ranks for line in waiters.lines] or [waiters.ranks]:
                awaited = statuses[ranks[0]].call
                assert awaited is not None
                edges.append(WaitEdge(ranks, awaited, targets))
    return tuple(edges)


def _is_noticeable(wait: Wait, job: JobState) -> bool:
    return job.now - wait.since >= policy.NOTICEABLE_SECONDS or not job.coverage.over_time
