"""Ranks that issued different collectives: at one number, or one call too many or too few."""

from collections.abc import Sequence

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.divergence import (
    Judgement,
    first_parting,
    judge,
    numbered_keys,
    side_habit,
    size_habit,
)
from gputop_dist.diagnosis.fault import Fault, Patience, at
from gputop_dist.diagnosis.groups import JobGroup
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.patterns import Habit, call_key
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.model.collectives import Collective, family
from gputop_dist.model.verdict import Side
from gputop_dist.model.wording import named, sentence

_SAME_CALLS = (
    "Every rank of a group must make the same collectives in the same order: "
    "move the call out of the branch, or make all ranks take it."
)
_SAME_SIZES = "Pad or cast the tensor to the same shape and dtype on every rank."
_UNEVEN_DATA = "If the ranks have different numbers of batches, use drop_last=True or DDP's join()."
_HIDDEN_EXCEPTION = (
    "That call is in an except or finally block, so an exception is probably being hidden: "
    "log it first, and make no collective while handling it."
)


def mismatch_at(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault:
    group, seq = meeting.block.group, meeting.block.seq
    assert group is not None and seq is not None
    ranks, entries = meeting.sides, meeting.entries
    stuck = [_side(side, entries, scene, blocks) for side in ranks]
    parting = first_parting(scene, group, ranks, seq) if entries else None
    first_seq, entries = parting or (seq, entries)
    sides = [_side(side, entries, scene, blocks) for side in ranks]
    by_size = bool(entries) and len({call_key(entries[side[0]]) for side in ranks}) == 1
    by_size |= len({(family(side.op), side.site) for side in sides}) == 1
    if by_size and entries:
        habits = [size_habit(scene.ranks[side[0]], entries[side[0]]) for side in ranks]
    else:
        habits = [side_habit(scene, entries, side) for side in ranks]
    absent = len(group.members) - sum(map(len, ranks))
    judgement = judge(ranks, habits, absent)
    # Members that are still on their way may yet turn the vote, so give them a stall's time.
    coming = any(rank not in blocks for rank in meeting.targets)
    undecided = coming and judgement.guilty != judge(ranks, habits).guilty
    views = [scene.ranks[rank] for rank in meeting.waiters]
    label = _label(group, first_seq)
    evidence = [f"At {label}, {_called(side)}." for side in sides[:4]]
    if parting:
        calls = "; ".join(map(_called, stuck))
        evidence.append(f"They have been out of step since, and stopped at #{seq}: {calls}.")
    return _fault(
        sides,
        judgement,
        _summary(sides, judgement, habits, label, by_size),
        evidence,
        [_SAME_SIZES] if by_size else _advice(sides, judgement, entries),
        since=max(view.sample.still_since for view in views),
        seen_until=min(view.sample.seen_at for view in views),
        patience=Patience.STALL if undecided else Patience.PROVEN,
        also=stuck,
        disagreement=(group.name, first_seq),
    )


def one_ahead(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault | None:
    """The waiters are at a call that their idle peers have passed, one number earlier."""
    group, seq = meeting.block.group, meeting.block.seq
    if group is None or seq is None or meeting.hidden or not meeting.entries:
        return None
    ranks = [meeting.waiters, meeting.targets]
    ahead, behind = (numbered_keys(scene.ranks[side[0]], group, seq) for side in ranks)
    last = max(behind, default=seq)
    if last >= seq or last not in ahead or not ahead.get(seq) == behind[last] != ahead[last]:
        return None
    parting = first_parting(scene, group, ranks, seq)
    if parting is None:
        return None
    first_seq, entries = parting
    sides = [_side(side, entries, scene, blocks) for side in ranks]
    habits = [side_habit(scene, entries, side) for side in ranks]
    judgement = judge(ranks, habits)
    if not judgement.guilty and not judgement.contested:
        judgement = Judgement((0,), f"{named(ranks[0], 'is', 'are')} one call ahead")
    label = _label(group, first_seq)
    waiting = _side(ranks[0], meeting.entries, scene, blocks)
    summary = _summary(sides, judgement, habits, label, by_size=False)
    if judgement.guilty == (0,):
        summary = (
            f"{named(ranks[0])} made an extra {sides[0].op}{at(sides[0].site)}, so nobody "
            f"comes to the next one{at(waiting.site)}"
        )
    evidence = [
        *(f"At {label}, {_called(side)}." for side in sides),
        f"{named(ranks[1]).capitalize()} passed {waiting.op}{at(waiting.site)} as #{last}; "
        f"{named(ranks[0], 'waits', 'wait')} there at #{seq}.",
    ]
    views = [scene.ranks[rank] for side in ranks for rank in side]
    return _fault(
        sides,
        judgement,
        summary,
        evidence,
        _advice(sides, judgement, entries),
        since=max(view.activity.moved_at for view in views if view.rank not in blocks),
        seen_until=min(view.sample.seen_at for view in views if not view.sample.exit),
        patience=Patience.STALL,
        also=[waiting],
        disagreement=(group.name, first_seq),
    )


def mismatch_in_stacks(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault | None:
    """With no counters: every rank is inside a collective, and they are not all the same one."""
    by_op: dict[str, list[int]] = {}
    for rank in meeting.waiters:
        by_op.setdefault(family(blocks[rank].op), []).append(rank)
    if len(by_op) < 2:
        return None
    ranks = sorted(by_op.values(), key=lambda side: -len(side))
    sides = [_side(side, {}, scene, blocks) for side in ranks]
    habits = [Habit.UNKNOWN] * len(sides)
    judgement = judge(ranks, habits)
    evidence = [sentence(_called(side)) for side in sides[:4]]
    return _fault(
        sides,
        judgement,
        _summary(sides, judgement, habits, "the same point", by_size=False),
        [*evidence, "This is judged from stacks alone, as if all ranks were in one group."],
        _advice(sides, judgement, {}),
        since=max(blocks[rank].since for rank in meeting.waiters),
        seen_until=min(scene.ranks[rank].sample.seen_at for rank in meeting.waiters),
        patience=Patience.STALL,
    )


def _fault(
    sides: Sequence[Side],
    judgement: Judgement,
    summary: str,
    evidence: Sequence[str],
    next_steps: Sequence[str],
    *,
    since: float,
    seen_until: float,
    patience: Patience,
    also: Sequence[Side] = (),
    disagreement: tuple[str, int] | None = None,
) -> Fault:
    guilty = [sides[index] for index in judgement.guilty]
    return Fault(
        kind="mismatch",
        summary=summary,
        since=since,
        seen_until=seen_until,
        patience=patience,
        ranks=tuple(sorted(rank for side in guilty for rank in side.ranks)),
        sites=tuple(side.site for side in (*guilty, *sides, *also)),
        sides=tuple(sides),
        evidence=(*evidence, sentence(judgement.reason)),
        next_steps=tuple(next_steps),
        disagreement=disagreement,
    )


def _side(
    ranks: Sequence[int], entries: dict[int, Collective], scene: Scene, blocks: dict[int, Block]
) -> Side:
    first, members = ranks[0], tuple(sorted(ranks))
    entry = entries.get(first)
    if entry is None:
        return Side(members, blocks[first].op, blocks[first].site)
    operation = entry.operation
    site = operation.site or (None if entry.retired else scene.ranks[first].location)
    return Side(members, operation.op, site, operation.tensors)


def _label(group: JobGroup, seq: int) -> str:
    return f"#{seq}" if group.name == "0" else f"#{seq} of {group.label}"


def _called(side: Side) -> str:
    tensors = f" on {side.detail}" if side.detail else ""
    return f"{named(side.ranks)} called {side.op}{tensors}{at(side.site)}"


def _summary(
    sides: Sequence[Side], judgement: Judgement, habits: Sequence[Habit], label: str, by_size: bool
) -> str:
    if not judgement.guilty:
        calls = _called if by_size else lambda s: f"{named(s.ranks)} called {s.op}{at(s.site)}"
        return f"ranks disagree at {label}: " + ", but ".join(map(calls, sides[:3]))
    odd = sides[judgement.guilty[0]]
    usual = next(side for index, side in enumerate(sides) if index not in judgement.guilty)
    if len(judgement.guilty) > 1:
        guilty = named(rank for index in judgement.guilty for rank in sides[index].ranks)
        return (
            f"{guilty} did not make the same call as the rest, {usual.op} {label}{at(usual.site)}"
        )
    if by_size:
        return (
            f"{named(odd.ranks)} passed {odd.detail} to {odd.op} {label}{at(odd.site)}, "
            f"where {named(usual.ranks)} passed {usual.detail}"
        )
    if habits[judgement.guilty[0]] is Habit.SKIPPED:
        return (
            f"{named(odd.ranks)} skipped {usual.op} {label}{at(usual.site)} "
            f"and went on to {odd.op}{at(odd.site)}"
        )
    return (
        f"{named(odd.ranks)} called {odd.op}{at(odd.site)} at {label}, "
        f"where {named(usual.ranks)} called {usual.op}{at(usual.site)}"
    )


def _advice(
    sides: Sequence[Side], judgement: Judgement, entries: dict[int, Collective]
) -> list[str]:
    suspects = [sides[index] for index in judgement.guilty] or sides
    calls = [entries[s.ranks[0]].operation for s in suspects if s.ranks[0] in entries]
    frames = [*(s.site for s in suspects), *(frame for call in calls for frame in call.path)]
    if any(frame and frame.in_handler for frame in frames):
        return [_HIDDEN_EXCEPTION]
    in_backward = any(entry.operation.from_backward for entry in entries.values())
    return [_SAME_CALLS, _UNEVEN_DATA] if in_backward else [_SAME_CALLS]
