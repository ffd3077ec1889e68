"""Ranks that others wait for and that wait for nobody: at work, or stuck."""

from collections.abc import Iterator, Sequence

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.causes import Cause, cause_of, work_text
from gputop_dist.diagnosis.fault import Fault, Patience, at, call_text, first_few
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.mismatch import one_ahead
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.stacks import STARTUP_OPS
from gputop_dist.model.wording import duration, named, sentence

_GLIMPSE_SECONDS = 1.2
_LONGEST_WAIT_FOR_STACK = 5.0
_UNMOVED_SECONDS = 5.0
_NO_FILE_STEP = "A rank writes no dump if it is dead, frozen or on another disk: check its host."
_NOT_IN_DUMP = Cause(
    "idle",
    "held up outside NCCL",
    "Dumps hold no stacks: attach to the live job to see the line, or read that rank's log.",
)

Roots = dict[int, list[Meeting]]


def absences(roots: Roots, scene: Scene, blocks: dict[int, Block], hidden: bool) -> list[Fault]:
    """`hidden` says that some wait also ends at a rank that cannot be seen."""
    views = [scene.ranks[rank] for rank in roots]
    working = [view for view in views if is_working(view)]
    idle = {view.rank: _cause(view, scene) for view in views if not is_working(view)}
    faults = [_busy(working, roots, scene, blocks)] if working else []
    doubtful = _doubtful(idle, roots, scene, bool(working), hidden)
    if doubtful and len(doubtful) == len(idle) and not (working or hidden):
        faults.append(_in_doubt(doubtful, roots, scene, blocks))
    idle = {rank: cause for rank, cause in idle.items() if rank not in doubtful}
    for meeting in dict.fromkeys(meeting for rank in idle for meeting in roots[rank]):
        passed = all(rank in idle and idle[rank].name != "stopped" for rank in meeting.targets)
        if passed and (fault := one_ahead(meeting, scene, blocks)):
            faults.append(fault)
            idle = {rank: cause for rank, cause in idle.items() if rank not in meeting.targets}
    return faults + list(_stuck(idle, roots, scene, blocks))


def missing_dumps(meetings: Sequence[Meeting], scene: Scene, blocks: dict[int, Block]) -> Fault:
    ranks = tuple(sorted({rank for meeting in meetings for rank in meeting.hidden}))
    return Fault(
        kind="absent",
        summary=f"{named(ranks)} wrote no dump, and {_waiting(meetings[0])} for "
        + ("it" if len(ranks) == 1 else "them"),
        since=_first_wait(meetings, blocks),
        seen_until=scene.now,
        patience=Patience.STALL,
        ranks=ranks,
        sites=(meetings[0].block.site,),
        evidence=first_few(sentence(_waiting(meeting)) for meeting in meetings),
        next_steps=(_NO_FILE_STEP,),
    )


def is_working(view: RankView) -> bool:
    if view.sample.exit or view.sample.process_state == "stopped":
        return False
    return not view.stands_still or bool(view.activity.work)


def is_glimpsed(view: RankView, cause: Cause) -> bool:
    sample = view.sample
    if sample.exit or sample.pid is None:
        return False
    if sample.process_state == "stopped":
        return not view.stands_still
    if not view.stack_is_current and view.activity.watched < _LONGEST_WAIT_FOR_STACK:
        return True
    return view.activity.watched < (_GLIMPSE_SECONDS if cause.restless else 0.05)


def _cause(view: RankView, scene: Scene) -> Cause:
    return _NOT_IN_DUMP if scene.snapshot.from_dumps else cause_of(view)


def _doubtful(
    idle: dict[int, Cause], roots: Roots, scene: Scene, others_work: bool, hidden: bool
) -> list[int]:
    """Idle ranks that may themselves be waiting for another rank, in a way that leaves no entry."""
    has_plain_cause = any(cause.name != "device" for cause in idle.values())
    found = []
    for rank, cause in idle.items():
        view = scene.ranks[rank]
        elsewhere = others_work or hidden
        if cause.name == "device" or (view.main is None and view.sample.uses_cuda):
            doubt = elsewhere or _hides_calls(view) or (cause.name == "device" and has_plain_cause)
            doubt &= cause.name not in ("stopped", "exited")
        else:
            vaguely_awaited = all(meeting.vague for meeting in roots[rank])
            doubt = elsewhere and (cause.name == "poll" or vaguely_awaited)
        if doubt:
            found.append(rank)
    return found


def _hides_calls(view: RankView) -> bool:
    """CUDA graphs, nccl2's batched sends and a recorder that is off all leave nothing pending."""
    ledger = view.ledger
    if view.sample.sight != "ring":
        return True
    if any(issued > ledger.recorded.get(group, issued) for group, issued in ledger.issued.items()):
        return True
    return any(e.operation.is_p2p and e.operation.backend != "nccl" for e in ledger.history[-8:])


def _first_wait(meetings: Sequence[Meeting], blocks: dict[int, Block]) -> float:
    return min(blocks[rank].since for meeting in meetings for rank in meeting.waiters[:64])


def _waiting(meeting: Meeting) -> str:
    return f"{named(meeting.waiters, 'waits', 'wait')} in {call_text(meeting.block)}"


def _awaiting(ranks: Sequence[int], roots: Roots) -> list[Meeting]:
    return list(dict.fromkeys(meeting for rank in ranks for meeting in roots[rank]))


def _busy(views: list[RankView], roots: Roots, scene: Scene, blocks: dict[int, Block]) -> Fault:
    ranks = tuple(sorted(view.rank for view in views))
    meetings, first = _awaiting(ranks, roots), views[0]
    evidence = [sentence(_waiting(meeting)) for meeting in meetings[:3]]
    main = first.main
    if main and main.still and not main.looping and scene.now - main.same_since > _UNMOVED_SECONDS:
        unmoved = duration(scene.now - main.same_since)
        evidence.append(f"The stack of rank {first.rank} has not moved for {unmoved}.")
    return Fault(
        kind="busy",
        summary=f"{named(ranks, 'is', 'are')} {work_text(first)}{at(first.location)} "
        f"while {_waiting(meetings[0])}",
        since=_first_wait(meetings, blocks),
        seen_until=scene.now,
        patience=Patience.ENDLESS,
        ranks=ranks,
        sites=tuple(view.location for view in views[:6]),
        evidence=tuple(evidence),
        next_steps=(
            "If this can outlast torch's timeout, do the work before init_process_group, "
            "or pass that a longer timeout.",
        ),
    )


def _in_doubt(ranks: list[int], roots: Roots, scene: Scene, blocks: dict[int, Block]) -> Fault:
    meetings = _awaiting(ranks, roots)
    return Fault(
        kind="unknown",
        summary=f"{_waiting(meetings[0])} for {named(ranks)}, whose GPU work cannot be seen",
        since=_first_wait(meetings, blocks),
        seen_until=scene.now,
        patience=Patience.ENDLESS,
        sites=tuple(scene.ranks[rank].location for rank in ranks[:6]),
        evidence=("A rank that waits for its GPU may be inside a call that left no entry.",),
        next_steps=("Compare the stacks. With the recorder on and no CUDA graphs, more shows.",),
    )


def _stuck(
    idle: dict[int, Cause], roots: Roots, scene: Scene, blocks: dict[int, Block]
) -> Iterator[Fault]:
    waited_since = {m: _first_wait([m], blocks) for m in _awaiting(list(idle), roots)}
    since = {
        rank: max(scene.ranks[rank].activity.moved_at, min(waited_since[m] for m in roots[rank]))
        for rank in idle
    }
    alike: dict[object, list[int]] = {}
    for rank, cause in idle.items():
        period = 0 if scene.snapshot.from_dumps else since[rank] // 2
        alike.setdefault((cause.state, cause.sites[:1], period), []).append(rank)
    for ranks in alike.values():
        cause, meetings = idle[ranks[0]], _awaiting(ranks, roots)
        views = [scene.ranks[rank] for rank in ranks]
        starting = all(meeting.block.op in STARTUP_OPS for meeting in meetings)
        patience = cause.patience
        if patience is Patience.STALL and (starting or _has_made_no_call(views[0])):
            patience = Patience.SLOW
        who = "it" if len(ranks) == 1 else "them"
        yield Fault(
            kind="startup" if starting else "absent",
            summary=f"{named(ranks, 'is', 'are')} {cause.state}{at(cause.site)}, "
            f"and {named(meetings[0].waiters, 'waits', 'wait')} for {who} "
            f"in {call_text(meetings[0].block)}",
            since=max(since[rank] for rank in ranks),
            seen_until=min(scene.now if v.sample.exit else v.sample.seen_at for v in views),
            patience=patience,
            ranks=tuple(sorted(ranks)),
            sites=cause.sites if any(cause.sites) else (meetings[0].block.site,),
            evidence=(
                *first_few((sentence(_waiting(meeting)) for meeting in meetings), 3),
                *_last_call(views[0]),
            ),
            next_steps=(cause.next_step,),
            glimpsed=any(is_glimpsed(view, cause) for view in views),
        )


def _has_made_no_call(view: RankView) -> bool:
    counted = view.sample.sight != "stacks"
    return counted and not any(group.issued or group.p2p_count for group in view.sample.groups)


def _last_call(view: RankView) -> list[str]:
    if not view.ledger.history:
        return []
    entry = view.ledger.history[-1]
    number = "" if entry.operation.is_p2p else f" #{entry.seq}"
    call = f"{entry.operation.op}{number}{at(entry.operation.site)}"
    return [f"The last call of rank {view.rank} was {call}."]
