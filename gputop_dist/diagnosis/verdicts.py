"""Weighs the faults against the clock, and words the one verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.dead_ends import ALL_NODES_STEP
from gputop_dist.diagnosis.fault import Fault, Patience
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.diagnosis.startup import phase_of, stuck_rendezvous
from gputop_dist.diagnosis.thresholds import Thresholds
from gputop_dist.model.verdict import Verdict
from gputop_dist.model.wording import duration, named, sentence

_PRECEDENCE = (
    *("mismatch", "cycle", "device", "absent", "startup"),
    *("transport", "no_progress", "busy", "unknown"),
)
_BLAME = {"mismatch": "diverged", "cycle": "diverged", "busy": "running"}
# Faults that began together are reported together, though one is seen a look later.
_TOGETHER_SECONDS = 1.5
_MOST_SITES = 6
_MOST_LINES = 12
_LONGEST_START_UP = 600.0


class Ruling(NamedTuple):
    verdict: Verdict
    faults: Sequence[Fault] = ()
    """Those that the verdict speaks of."""

    @property
    def blame(self) -> dict[int, str]:
        return {r: _BLAME.get(f.kind, "stalled") for f in reversed(self.faults) for r in f.ranks}


def rule(
    faults: Sequence[Fault], scene: Scene, blocks: dict[int, Block], thresholds: Thresholds
) -> Ruling:
    final = scene.snapshot.from_dumps
    timeout_in = None if final else time_left(blocks, scene.now)
    stalls = [fault for fault in faults if fault.patience is not Patience.ENDLESS]

    def overdue(fault: Fault) -> float:
        return float("inf") if final else fault.age - thresholds.alarm(fault.patience)

    if any(overdue(fault) >= 0 and not fault.glimpsed for fault in stalls):
        ripe = [f for f in stalls if overdue(f) >= -min(_TOGETHER_SECONDS, f.age / 2)]
        return merged("hung", ripe, timeout_in)
    if shown := [fault for fault in stalls if fault.age >= thresholds.point]:
        since = min(fault.since for fault in shown)
        shown = [f for f in stalls if f in shown or f.since - since < _TOGETHER_SECONDS]
        wait = -max(map(overdue, shown))
        note = [f"This counts as a hang in {duration(wait)}, if it lasts."] if wait > 0 else []
        return merged("waiting", shown, timeout_in, "stalled", note)
    longest = max((scene.now - block.since for block in blocks.values()), default=0.0)
    for kind, status in (("busy", "waiting"), ("unknown", "unknown")):
        found = [fault for fault in faults if fault.kind == kind]
        if found and (final or max(longest, found[0].age) >= thresholds.point):
            return merged(status, found[:1], timeout_in)
    if longest >= thresholds.point:
        return Ruling(_long_wait(stalls, scene, blocks, longest, timeout_in))
    return Ruling(_all_is_well(scene))


def time_left(blocks: dict[int, Block], now: float) -> float | None:
    """Until torch's own timeout ends the first of the waits."""
    entries = (block.entry for block in blocks.values() if block.entry)
    deadlines = (e.created + e.operation.timeout for e in entries if e.operation.timeout)
    deadline = min(deadlines, default=None)
    return None if deadline is None else deadline - now


def merged(
    status: str,
    faults: Sequence[Fault],
    timeout_in: float | None,
    kind: str | None = None,
    notes: Sequence[str] = (),
) -> Ruling:
    faults = sorted(faults, key=lambda f: (_PRECEDENCE.index(f.kind), f.since // 2, f.ranks))
    first = faults[0]
    others = list(dict.fromkeys(f.summary for f in faults[1:] if f.summary != first.summary))
    blamed = {rank for fault in faults for rank in fault.ranks}
    summary = first.summary
    if more := blamed.difference(first.ranks):
        summary += f"; {named(more, 'is', 'are')} at fault too"
    evidence = [*(f"Also, {text}." for text in others[:4]), *first.evidence, *notes]
    # Each fault's most telling site comes before any fault's second.
    sites = [
        *(next(iter(f.sites), None) for f in faults[:3]),
        *(s for f in faults for s in f.sites),
    ]
    distinct = {(site.file, site.line): site for site in sites if site}
    verdict = Verdict(
        status,
        sentence(summary),
        None if status == "unknown" else kind or first.kind,
        tuple(sorted(blamed)),
        min(fault.since for fault in faults),
        timeout_in,
        tuple(distinct.values())[:_MOST_SITES],
        first.sides,
        tuple(dict.fromkeys(evidence))[:_MOST_LINES],
        tuple(dict.fromkeys(step for fault in faults[:3] for step in fault.next_steps)),
    )
    return Ruling(verdict, faults)


def _long_wait(
    stalls: Sequence[Fault],
    scene: Scene,
    blocks: dict[int, Block],
    longest: float,
    timeout_in: float | None,
) -> Verdict:
    """Some ranks have waited long for others that were moving until a moment ago."""
    waiters = [rank for rank, block in blocks.items() if scene.now - block.since > longest - 2]
    ranks = tuple(sorted({rank for f in stalls if f.kind == "absent" for rank in f.ranks}))
    who = named(ranks, "was", "were") if ranks else "others were"
    summary = f"{named(waiters, 'waits', 'wait')}, and {who} working until a moment ago"
    return Verdict("waiting", sentence(summary), "busy", ranks, scene.now - longest, timeout_in)


def _all_is_well(scene: Scene) -> Verdict:
    snapshot, views = scene.snapshot, list(scene.ranks.values())
    if snapshot.from_dumps:
        step = "If the job was hung, it was outside any collective: attach to it while it runs."
        return Verdict("unknown", "No collective is pending in these dumps.", next_steps=(step,))
    live = [view for view in views if not view.sample.exit]
    lost = [host for host in snapshot.hosts if host.problem]
    if (live or lost) and all(view.blind for view in live):
        gaps = [gap for gap in snapshot.unavailable if gap.source != "nvml"]
        summary = "Too little can be read to judge the job"
        summary += f": {gaps[0].reason}" if gaps else ""
        steps = tuple(sentence(gap.remedy) for gap in gaps[:2])
        return Verdict("unknown", sentence(summary), next_steps=steps)
    if not views:
        if rendezvous := stuck_rendezvous(scene):
            return Verdict("starting", f"{rendezvous.summary}.")
        return Verdict("starting", f"{snapshot.job.launcher} has not started a rank yet.")
    young = scene.now - (snapshot.job.started_at or 0.0) < _LONGEST_START_UP
    if young and len(live) == len(views) and not any(view.ledger.last_done for view in views):
        phases = [phase for view in live if (phase := phase_of(view))]
        if phases and (scene.world_size > 1 or "imports" in phases):
            return Verdict("starting", f"The ranks are starting up ({phases[0]}).")
    seen = [view.rank for view in live if not view.blind]
    summary = f"{named(seen, 'is', 'are')} running" if seen else "the ranks have finished"
    hidden = [*scene.unseen, *(view.rank for view in live if view.blind)]
    summary += f"; {named(hidden, 'is', 'are')} out of sight" if hidden else ""
    steps = (ALL_NODES_STEP,)
    return Verdict("healthy", sentence(summary), next_steps=steps if scene.unseen else ())
