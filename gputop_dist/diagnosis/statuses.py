"""Each rank's row, and the list of who waits for whom."""

from collections.abc import Sequence

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.diagnosis.startup import phase_of
from gputop_dist.model.code import site_of
from gputop_dist.model.collectives import Collective
from gputop_dist.model.stacks import UNNAMED_OP
from gputop_dist.model.verdict import RankCall, RankStatus, Verdict, Wait

_NOTICEABLE_SECONDS = 1.0


def statuses_of(
    scene: Scene,
    blocks: dict[int, Block],
    verdict: Verdict,
    blame: dict[int, str],
    wait_shares: dict[int, float],
) -> dict[int, RankStatus]:
    """`blame` has the state of each rank that the verdict names."""
    statuses = {}
    for rank, view in scene.ranks.items():
        sample, block = view.sample, blocks.get(rank)
        phase = (
            phase_of(view) if verdict.status == "starting" or not view.ledger.last_done else None
        )
        phase = phase if scene.world_size > 1 or not sample.torch_loaded else None
        if sample.exit:
            state = "exited"
        elif view.blind:
            state = "unknown"
        elif view.is_stopped:
            state = "stopped"
        elif rank in blame:
            state = blame[rank]
        elif block and (scene.now - block.since >= _NOTICEABLE_SECONDS or sample.pid is None):
            state = "waiting"
        else:
            state = "starting" if phase and verdict.status == "starting" else "running"
        main = view.main or sample.main_thread
        statuses[rank] = RankStatus(
            state,
            phase,
            _call_of(view, block),
            site_of(main.frames) if main and main.confirmed else None,
            wait_shares.get(rank),
            tuple(map(view.ledger.issued.get, view.ledger.groups)),
            _last_completed(view),
        )
    return statuses


def waits_of(
    meetings: Sequence[Meeting], scene: Scene, blocks: dict[int, Block]
) -> tuple[Wait, ...]:
    waits = []
    for meeting in meetings:
        if scene.now - meeting.block.since < _NOTICEABLE_SECONDS and not scene.snapshot.from_dumps:
            continue
        arrived = set(meeting.waiters)
        parts = [[rank for rank in side if rank in arrived] for side in meeting.sides]
        for part in filter(None, parts or [meeting.waiters]):
            own = set(part)
            across = [rank for side in meeting.sides for rank in side if rank not in own]
            targets = tuple(sorted({*meeting.targets, *meeting.hidden, *across}))
            waits.append(Wait(tuple(part), _held(scene.ranks[part[0]], blocks[part[0]]), targets))
    return tuple(waits)


def _call_of(view: RankView, block: Block | None) -> RankCall | None:
    ledger = view.ledger
    if block is not None:
        return _held(view, block)
    if ledger.pending or ledger.history:
        entry = ledger.pending[0] if ledger.pending else ledger.history[-1]
        return _recorded(view, entry, pending=bool(ledger.pending))
    group = max(ledger.issued, key=ledger.issued.__getitem__, default=None)
    if group is None or not ledger.issued[group]:
        return None
    sample, issued = view.sample, ledger.issued[group]
    since = sample.still_since if sample.dated else None
    pending = bool(ledger.groups[group].in_flight)
    return RankCall(None, group.name, issued, None, pending, since, None, last_issued=issued)


def _held(view: RankView, block: Block) -> RankCall:
    if block.entry is not None:
        return _recorded(view, block.entry, pending=True)
    peer = block.transfers[0][1] if block.transfers else None
    op = None if block.op == UNNAMED_OP else block.op
    group = block.group.name if block.group else None
    return RankCall(op, group, block.seq, peer, True, block.since, block.site, False, block.seq)


def _recorded(view: RankView, entry: Collective, pending: bool) -> RankCall:
    operation = entry.operation
    group = view.ledger.group_of(operation)
    # On CUDA, backward's collectives come from a thread with no frames of the user's.
    inferred = view.location if pending and operation.site is None else None
    return RankCall(
        operation.op,
        operation.group,
        None if operation.is_p2p else entry.seq,
        operation.peer,
        pending,
        entry.created,
        operation.site or inferred,
        inferred is not None,
        view.ledger.issued.get(group) if group else None,
        entry,
    )


def _last_completed(view: RankView) -> tuple[int | None, ...]:
    ledger = view.ledger
    return tuple(
        own.issued if own.in_flight is False and not group.on_stream else ledger.finished.get(group)
        for group, own in ledger.groups.items()
    )
