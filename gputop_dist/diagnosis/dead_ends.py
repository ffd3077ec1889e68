"""A call that every member in sight has reached, and that does not finish."""

from collections.abc import Sequence

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.fault import Fault, Patience, call_text
from gputop_dist.diagnosis.hardware import hardware_evidence
from gputop_dist.diagnosis.ledger import is_numbered
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.model.wording import named

# A member can finish these before every other member has begun them.
_ONE_WAY_OPS = frozenset(("broadcast", "reduce", "gather", "scatter"))
ALL_NODES_STEP = "To see every node, use `gputop-dist attach --hosts HOSTS` or `--slurm JOBID`."
_NETWORK_STEP = (
    "Check the links between these ranks, and that NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME "
    "names an interface that they share."
)
_DEVICE_STEP = "Look for Xid errors in `dmesg` on its host, and leave that GPU out of the next run."


def stuck_call(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault:
    block, waiters = meeting.block, meeting.waiters
    on_stream = block.group is not None and block.group.on_stream
    alone = len(waiters) == 1 and not meeting.hidden
    if meeting.finished and on_stream and (alone or block.op not in _ONE_WAY_OPS):
        return _device(waiters, meeting.finished, block, scene)
    if meeting.hidden or (block.group is not None and not block.group.is_whole):
        return out_of_sight([meeting], scene, blocks)
    return _transport(meeting, scene, blocks)


def overtaken(ranks: Sequence[int], scene: Scene, blocks: dict[int, Block]) -> list[Fault]:
    """Ranks in a send or recv that also show as pending a collective that a peer has finished."""
    faults = []
    for rank in ranks:
        ledger = scene.ranks[rank].ledger
        entry = next(filter(is_numbered, ledger.pending), None)
        group = ledger.group_of(entry.operation) if entry else None
        if entry and group and group.on_stream and entry.operation.op not in _ONE_WAY_OPS:
            peers = [scene.ranks[m] for m in group.members[:64] if m != rank and m in scene.ranks]
            done = [p.rank for p in peers if p.ledger.finished.get(group, -1) >= entry.seq]
            if done and blocks[rank].transfers:
                operation = entry.operation
                block = blocks[rank]._replace(
                    op=operation.op, site=operation.site, group=group, seq=entry.seq, transfers=()
                )
                faults.append(_device([rank], done, block, scene))
    return faults


def out_of_sight(meetings: Sequence[Meeting], scene: Scene, blocks: dict[int, Block]) -> Fault:
    first = meetings[0]
    hidden = {rank for meeting in meetings for rank in meeting.hidden}
    who = named(hidden, "is", "are") if hidden else "some members are"
    unread = [scene.ranks[rank].sample.host for rank in hidden if rank in scene.ranks]
    problems = [f"{h.name} {h.problem}" for h in scene.hosts.values() if h.problem]
    step = ALL_NODES_STEP
    if unread or problems:
        step = "Check what keeps those ranks from being read: a host that is down hangs the job."
    if scene.snapshot.from_dumps:
        step = "Replay the dumps of all ranks together."
    return Fault(
        kind="unknown",
        summary=f"{named(first.waiters, 'waits', 'wait')} in {call_text(first.block)}, "
        f"and {who} out of sight{f': {problems[0]}' if problems else ''}",
        since=min(blocks[meeting.waiters[0]].since for meeting in meetings),
        seen_until=scene.now,
        patience=Patience.ENDLESS,
        sites=(first.block.site,),
        evidence=tuple(f"{problem}." for problem in problems[1:4]),
        next_steps=(step,),
    )


def _device(ranks: Sequence[int], finished: Sequence[int], block: Block, scene: Scene) -> Fault:
    views = [scene.ranks[rank] for rank in ranks]
    evidence, steps = hardware_evidence(scene, views, with_traps=False)
    whose = "its GPU or watchdog is" if len(ranks) == 1 else "their GPUs or watchdogs are"
    return Fault(
        kind="device",
        summary=f"{named(ranks, 'is', 'are')} still in {call_text(block)}, which "
        f"{named(finished, 'has', 'have')} finished: {whose} stuck",
        since=max(view.sample.still_since for view in views),
        seen_until=min(view.sample.seen_at for view in views),
        patience=Patience.STALL,
        ranks=tuple(sorted(ranks)),
        sites=(block.site, views[0].location),
        evidence=(f"{named(finished).capitalize()} went on past #{block.seq}.", *evidence),
        next_steps=(_DEVICE_STEP, *steps),
    )


def _transport(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault:
    block, ranks = meeting.block, set(meeting.waiters)
    ranks |= {peer for _, peer in block.transfers if peer in blocks and peer is not None}
    views = [scene.ranks[rank] for rank in sorted(ranks)]
    evidence, steps = hardware_evidence(scene, views, with_traps=True)
    what = call_text(block)
    evidence.insert(0, "No rank is behind, so none is to blame.")
    if block.transfers:
        what = "a matching send and recv"
        evidence.append("A send and a recv with different tags or sizes look the same.")
    if any(view.sample.uses_cuda for view in views) or (block.group and block.group.on_stream):
        evidence.append("A kernel that is stuck ahead of the call on one GPU looks the same.")
        steps.append("Run `gputop-dist doctor`, and rerun with NCCL_DEBUG=INFO to see the route.")
    return Fault(
        kind="transport",
        summary=f"{named(ranks, 'is', 'are')} in {what}, and it does not finish",
        since=max(blocks[rank].since for rank in ranks),
        seen_until=min(view.sample.seen_at for view in views),
        patience=Patience.STALL,
        sites=tuple(blocks[view.rank].site for view in views[:64]),
        evidence=tuple(evidence),
        next_steps=(*steps, _NETWORK_STEP),
    )
