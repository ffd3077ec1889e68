"""Ranks that wait for each other, through sends and recvs or through several groups."""

from collections.abc import Sequence

from gputop_dist.diagnosis.blocking import Block, Grip
from gputop_dist.diagnosis.divergence import judge, side_habit
from gputop_dist.diagnosis.fault import Fault, Patience, call_text, first_few
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.patterns import Habit, call_key
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.model.verdict import Side
from gputop_dist.model.wording import named, sentence

_MOST_SIDES = 64
_ORDER_TRANSFERS = (
    "Let one side of each pair send first and the other receive first, or use batch_isend_irecv."
)
_ORDER_GROUPS = "Make every rank use its groups in the same order, and skip no call in any of them."


def ranks_in(cycle: Sequence[Meeting]) -> list[int]:
    """A waiter that nobody waits for is only a victim."""
    awaited = {rank for meeting in cycle for rank in meeting.targets}
    return sorted(rank for meeting in cycle for rank in meeting.waiters if rank in awaited)


def cycle_fault(cycle: Sequence[Meeting], scene: Scene, blocks: dict[int, Block]) -> Fault:
    ranks = ranks_in(cycle) or sorted(rank for meeting in cycle for rank in meeting.waiters)
    inside = set(ranks)
    cycle = sorted(cycle, key=lambda meeting: meeting.waiters[0])
    parts = [[rank for rank in meeting.waiters if rank in inside] for meeting in cycle]
    vague = any(meeting.vague for meeting in cycle)
    proven = all(m.proven for m in cycle) and all(blocks[r].grip is Grip.FIRM for r in ranks)
    odd, reason = ([], "") if vague else _odd_ones(cycle, parts, scene, blocks)
    culprits = odd or ([] if vague and len(ranks) > 2 else ranks)
    summary = f"{named(ranks)} wait for each other"
    if odd:
        rest = [rank for rank in ranks if rank not in odd]
        summary = (
            f"{named(odd, 'is', 'are')} in {call_text(blocks[odd[0]])} while "
            f"{named(rest, 'is', 'are')} in {call_text(blocks[rest[0]])}, "
            "and each waits for the other"
        )
    elif len({(blocks[rank].op, blocks[rank].site) for rank in ranks}) == 1:
        block = blocks[ranks[0]]
        summary += f", all in {call_text(block._replace(transfers=(), seq=None, group=None))}"
    evidence = first_few(
        sentence(
            f"{named(part, 'waits', 'wait')} in {call_text(meeting.block)}"
            + (" for a peer that cannot be read" if meeting.vague else "")
            + ("" if meeting.block.transfers else f" for {named(meeting.targets or ranks)}")
        )
        for meeting, part in zip(cycle, parts, strict=True)
    )
    has_transfers = any(meeting.block.transfers for meeting in cycle)
    return Fault(
        kind="cycle",
        summary=summary,
        since=max(blocks[rank].since for rank in ranks),
        seen_until=min(scene.ranks[rank].sample.seen_at for rank in ranks),
        patience=Patience.PROVEN if proven else Patience.STALL,
        ranks=tuple(culprits),
        sites=tuple(blocks[rank].site for rank in (*odd, *ranks)),
        sides=tuple(
            Side(tuple(part), meeting.block.op, meeting.block.site, meeting.block.name)
            for meeting, part in zip(cycle[:_MOST_SIDES], parts, strict=False)
        ),
        evidence=(*evidence, *([sentence(reason)] if reason else [])),
        next_steps=(_ORDER_TRANSFERS if has_transfers else _ORDER_GROUPS,),
    )


def _odd_ones(
    cycle: Sequence[Meeting], parts: list[list[int]], scene: Scene, blocks: dict[int, Block]
) -> tuple[list[int], str]:
    if len(cycle) > _MOST_SIDES:
        return [], ""
    entries = {r: e for meeting in cycle for r in meeting.waiters if (e := blocks[r].entry)}
    habits = [side_habit(scene, entries, part) for part in parts]
    # Numbers count only between two collectives: the two ends of a send are always one against one.
    votes = len(cycle) == 2 and not any(meeting.block.transfers for meeting in cycle)
    hidden = len({rank for meeting in cycle for rank in meeting.hidden})
    judgement = judge(parts if votes else [part[:1] for part in parts], habits, hidden)
    odd = sorted(rank for index in judgement.guilty for rank in parts[index])
    for index in judgement.guilty:
        if habits[index] is Habit.BROKEN and _is_in_good_company(parts[index], scene, blocks):
            return [], "the ranks that depart from their pattern do so along with most others"
    return odd, judgement.reason if votes or not odd else (
        f"{named(odd, 'departs from its', 'depart from their')} own repeating pattern"
    )


def _is_in_good_company(part: list[int], scene: Scene, blocks: dict[int, Block]) -> bool:
    """Most of the job may rightly have begun something new, such as an evaluation."""
    entry = blocks[part[0]].entry
    if entry is None:
        return False
    key = call_key(entry)
    others = [view for view in scene.ranks.values() if view.rank not in part]
    witnesses = others[:: max(1, len(others) // 32)]
    agreeing = 0
    for view in witnesses:
        first = next((e for e in view.ledger.history if call_key(e) == key), None)
        agreeing += first is not None and side_habit(scene, {view.rank: first}, [view.rank]) in (
            Habit.BROKEN,
            Habit.SKIPPED,
        )
    return agreeing > 0 and 2 * agreeing >= len(witnesses)
