"""Weighs the faults against the clock, and gives the one verdict."""

from collections.abc import Sequence
from typing import get_args

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.thresholds import Thresholds
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model import verdict as grounds
from gputop_dist.model.faults import AlarmAfter, Fault, FaultKind, Waiters
from gputop_dist.model.state import JobState
from gputop_dist.model.verdict import Kind, Status, Verdict

_PRECEDENCE = (*get_args(FaultKind), None)
_NEVER_AN_ALARM: dict[FaultKind | None, Status] = {
    "busy": "waiting",
    "idle": "waiting",
    None: "unknown",
}


def verdict_on(
    faults: Sequence[Fault], waiting: Waiting, released: frozenset[int], thresholds: Thresholds
) -> Verdict:
    job, final = waiting.job, not waiting.job.coverage.over_time
    timeout_in = None if final else waiting.time_left()
    stalls = [fault for fault in faults if fault.alarm_after is not AlarmAfter.NEVER]

    def overdue(fault: Fault) -> float:
        return float("inf") if final else fault.age - thresholds.alarm(fault.alarm_after)

    if any(overdue(fault) >= 0 and not fault.needs_watching for fault in stalls):
        ripe = [f for f in stalls if overdue(f) >= -min(policy.TOGETHER_SECONDS, f.age / 2)]
        return merged("hung", ripe, timeout_in)

    def is_old(fault: Fault) -> bool:
        return fault.age >= thresholds.point_at(fault.alarm_after)

    if old := [fault.since for fault in stalls if is_old(fault)]:
        until = min(old) + policy.TOGETHER_SECONDS
        shown = [fault for fault in stalls if is_old(fault) or fault.since < until]
        hang_in = -max(map(overdue, shown))
        return merged("waiting", shown, timeout_in, "stalled", hang_in if hang_in > 0 else None)
    point = thresholds.point
    longest = job.now - min([wait.since for wait in waiting.waits.values()], default=job.now)
    for kind, status in _NEVER_AN_ALARM.items():
        found = [fault for fault in faults if fault.kind == kind]
        if found and (final or max(longest, found[0].age) >= point):
            return merged(status, found[:1], timeout_in)
    if longest >= point:
        return _long_wait(stalls, waiting, released, longest, timeout_in)
    return _left_pending(waiting, point, timeout_in) or _all_is_well(job)


def merged(
    status: Status,
    faults: Sequence[Fault],
    timeout_in: float | None,
    kind: Kind | None = None,
    hang_in: float | None = None,
) -> Verdict:
    faults = sorted(
        faults,
        key=lambda f: (_PRECEDENCE.index(f.kind), f.since // policy.SAME_MOMENT_SECONDS, f.ranks),
    )
    # Each fault's most telling site comes before any fault's second.
    sites = [
        *(next(iter(fault.sites), None) for fault in faults[: policy.MOST_CITED]),
        *(site for fault in faults for site in fault.sites),
    ]
    distinct = {(site.file, site.line): site for site in sites if site}
    return Verdict(
        status,
        grounds.Faults(tuple(faults), hang_in),
        kind or faults[0].kind,
        tuple(sorted({rank for fault in faults for rank in fault.ranks})),
        min(fault.since for fault in faults),
        timeout_in,
        tuple(distinct.values())[: policy.MOST_SITES],
        faults[0].sides,
    )


def _long_wait(
    stalls: Sequence[Fault],
    waiting: Waiting,
    released: frozenset[int],
    longest: float,
    timeout_in: float | None,
) -> Verdict:
    since = waiting.job.now - longest
    until = since + policy.SAME_MOMENT_SECONDS
    waiters = tuple(rank for rank, wait in waiting.waits.items() if wait.since < until)
    ranks = tuple(
        sorted({rank for f in stalls if f.kind == "absent" for rank in f.ranks} - released)
    )
    long_wait = grounds.LongWait(waiters, ranks, tuple(sorted(released)))
    return Verdict("waiting", long_wait, "busy", ranks, since, timeout_in)


def _left_pending(waiting: Waiting, point: float, timeout_in: float | None) -> Verdict | None:
    left = waiting.left_pending
    rank = min(left, key=lambda rank: left[rank].since, default=None)
    if rank is None or waiting.job.now - left[rank].since < point:
        return None
    wait, awaited = left[rank], waiting.behind(left[rank], rank)
    alike = tuple(r for r, w in left.items() if (w.group, w.seq) == (wait.group, wait.seq))
    found = grounds.LeftPending(Waiters(alike, wait), awaited)
    sites = (wait.site,) if wait.site else ()
    return Verdict("waiting", found, "busy", awaited, wait.since, timeout_in, sites)


def _all_is_well(job: JobState) -> Verdict:
    if not job.coverage.over_time:
        return Verdict("unknown", grounds.NothingPendingInDumps())
    states = job.ranks.values()
    live = [state for state in states if not state.death]
    seen = tuple([state.rank for state in live if not state.is_blind])
    if not seen and (live or any(host.problem for host in job.hosts.values())):
        return Verdict("unknown", grounds.Unreadable(job.unavailable))
    if not states:
        return Verdict(
            "starting", grounds.NoRankYet(job.launcher, job.rendezvous_since is not None)
        )
    young = job.now - (job.started_at or 0.0) < policy.LONGEST_START_UP
    if young and len(live) == len(states) and not any(state.calls.last_done for state in live):
        phases = [state.phase for state in live if state.phase]
        if phases and (job.world_size > 1 or "imports" in phases):
            return Verdict("starting", grounds.StartingUp(phases[0]))
    blind = tuple(state.rank for state in live if state.is_blind) if len(seen) < len(live) else ()
    return Verdict("healthy", grounds.Running(seen, blind, job.unseen))
