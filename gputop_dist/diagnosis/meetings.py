"""For whom a blocked rank waits. Ranks that are blocked in the same call share one meeting."""

import math
from collections.abc import Hashable, Iterable

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.groups import JobGroup
from gputop_dist.diagnosis.ledger import is_numbered
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.collectives import Collective, Operation, family
from gputop_dist.model.stacks import STARTUP_OPS, UNNAMED_OP

# Gather, scatter, all_to_all and all_gather's list form may differ in shape from rank to rank.
_SAME_SIZE_OPS = frozenset(
    ("all_reduce", "broadcast", "reduce", "all_gather_into_tensor", "reduce_scatter_tensor")
)

Signature = tuple[str, int | None, str | None]
"""What must agree between members: the op's family, the number of elements and their type."""


class Meeting:
    def __init__(self, block: Block) -> None:
        self.block = block
        """That of its first waiter."""
        self.waiters: list[int] = []
        self.targets: list[int] = []
        """Ranks that have to act before the call can finish."""
        self.finished: list[int] = []
        self.hidden: list[int] = []
        """Members that cannot be seen."""
        self.entries: dict[int, Collective] = {}
        self.sides: list[list[int]] = []
        """If members made calls that cannot meet: those of each call, the most numerous first."""
        self.vague = False
        """It waits for one of its targets, and which one is not known."""
        self.proven = True


def signature(operation: Operation) -> Signature:
    if operation.op not in _SAME_SIZE_OPS or len(operation.shapes) != 1:
        return family(operation.op), None, None
    return family(operation.op), math.prod(operation.shapes[0]), operation.dtypes[0]


def meetings_in(scene: Scene, blocks: dict[int, Block]) -> list[Meeting]:
    meetings: dict[Hashable, Meeting] = {}
    for rank, block in blocks.items():
        key = _key(rank, block)
        if key not in meetings:
            meetings[key] = Meeting(block)
        meetings[key].waiters.append(rank)
    for meeting in meetings.values():
        block = meeting.block
        if block.op in STARTUP_OPS:
            _seat_startup(meeting, scene, blocks)
        elif block.transfers and all(peer is not None for _, peer in block.transfers):
            _seat_transfer(meeting, scene, blocks)
        elif block.group is not None and block.seq is not None:
            _seat_collective(meeting, block.group, block.seq, scene, blocks)
        else:
            _seat_anyone(meeting, scene)
    return list(meetings.values())


def _key(rank: int, block: Block) -> Hashable:
    if block.op in STARTUP_OPS:
        return block.op, block.members
    if block.transfers:
        return rank if all(peer is not None for _, peer in block.transfers) else "any peer"
    return (block.group, block.seq) if block.seq is not None else "any group"


def _in_sight(meeting: Meeting, scene: Scene, ranks: Iterable[int]) -> list[RankView]:
    views = []
    for rank in ranks:
        view = scene.ranks.get(rank)
        if view is None or view.blind:
            meeting.hidden.append(rank)
        else:
            views.append(view)
    return views


def _seat_anyone(meeting: Meeting, scene: Scene) -> None:
    waiters = set(meeting.waiters)
    others = (rank for rank in range(scene.world_size) if rank not in waiters)
    meeting.targets = [view.rank for view in _in_sight(meeting, scene, others)]
    meeting.vague, meeting.proven = True, False


def _seat_startup(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> None:
    block, waiters = meeting.block, set(meeting.waiters)
    members = block.members or range(scene.world_size)
    for view in _in_sight(meeting, scene, (rank for rank in members if rank not in waiters)):
        other = blocks.get(view.rank)
        passed = view.sample.groups or (other is not None and other.op not in STARTUP_OPS)
        if block.op == "new_group" or not passed:
            meeting.targets.append(view.rank)
    meeting.vague = block.op == "new_group" and block.members is None
    meeting.proven = False


def _seat_transfer(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> None:
    block, (rank,) = meeting.block, meeting.waiters
    wanted = [("recv" if op == "send" else "send", peer) for op, peer in block.transfers]
    for view in _in_sight(meeting, scene, {peer for _, peer in wanted if peer is not None}):
        theirs = blocks.get(view.rank)
        same_group = theirs is not None and theirs.group is block.group
        offered = theirs.transfers if theirs and same_group else ()
        answers = [(op, rank) for op, peer in wanted if peer == view.rank]
        if not all(answer in offered for answer in answers):
            meeting.targets.append(view.rank)
            # The answer may be posted too, and be running beside what its rank waits for.
            posted = {(e.operation.op, e.operation.peer) for e in view.ledger.pending}
            meeting.proven &= posted.isdisjoint(answers)


def _seat_collective(
    meeting: Meeting, group: JobGroup, seq: int, scene: Scene, blocks: dict[int, Block]
) -> None:
    named_ops: dict[int, Signature] = {}
    for view in _in_sight(meeting, scene, group.members):
        rank, ledger, theirs = view.rank, view.ledger, blocks.get(view.rank)
        if theirs is not None and theirs.group is group and theirs.seq == seq:
            if theirs.entry is not None:
                meeting.entries[rank] = theirs.entry
            elif not group.on_stream and theirs.op != UNNAMED_OP:
                named_ops[rank] = family(theirs.op), None, None
        elif view.sample.sight == "stacks":
            (meeting.hidden if theirs else meeting.targets).append(rank)
        elif view.is_stopped or ledger.issued.get(group, 0) < seq:
            meeting.targets.append(rank)
        elif ledger.finished.get(group, -1) >= seq:
            meeting.finished.append(rank)
        else:
            _seat_queued(meeting, view, group, seq, theirs)
    for rank in meeting.finished if not meeting.targets else ():
        if entry := scene.ranks[rank].ledger.entry_at(group, seq):
            meeting.entries[rank] = entry
    signatures = {rank: signature(entry.operation) for rank, entry in meeting.entries.items()}
    meeting.sides = _sides(signatures or named_ops)


def _seat_queued(
    meeting: Meeting, view: RankView, group: JobGroup, seq: int, theirs: Block | None
) -> None:
    """A member that has issued the call and is held by something else, or by nothing."""
    ledger = view.ledger
    for entry in ledger.pending:
        if entry.seq == seq and is_numbered(entry) and ledger.group_of(entry.operation) is group:
            meeting.entries[view.rank] = entry
            head = theirs.entry if theirs and theirs.entry else ledger.pending[0]
            if view.sample.exit or (group.on_stream and head is not entry):
                meeting.targets.append(view.rank)
                meeting.proven &= not head.operation.is_p2p
            return


def _sides(signatures: dict[int, Signature]) -> list[list[int]]:
    distinct = set(signatures.values())
    if len(distinct) < 2:
        return []
    # One rank may gather into a list, with no size to compare, and another into a tensor.
    unsized = {op for op, size, _ in distinct if size is None}
    sides: dict[Signature, list[int]] = {}
    for rank, found in signatures.items():
        sides.setdefault((found[0], None, None) if found[0] in unsized else found, []).append(rank)
    return sorted(sides.values(), key=lambda side: -len(side)) if len(sides) > 1 else []
