"""What each rank is blocked on: its oldest pending collective, else the call in its stack."""

from enum import IntEnum
from typing import NamedTuple

from gputop_dist.diagnosis.activity import in_cuda_wait
from gputop_dist.diagnosis.groups import JobGroup
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.code import Frame, site_of
from gputop_dist.model.collectives import Collective, family
from gputop_dist.model.stacks import STARTUP_OPS, UNNAMED_OP, Call, Thread


class Grip(IntEnum):
    """How surely the call is what holds the rank."""

    ASIDE = 0
    """The call is pending, but the stack is somewhere else."""
    LOOSE = 1
    FIRM = 2


class Block(NamedTuple):
    op: str
    since: float
    grip: Grip
    site: Frame | None
    group: JobGroup | None = None
    seq: int | None = None
    entry: Collective | None = None
    transfers: tuple[tuple[str, int | None], ...] = ()
    """The sends and recvs that it waits for, each with its peer if that is known."""
    members: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        if len(self.transfers) == 1 and self.transfers[0][1] is not None:
            op, peer = self.transfers[0]
            return f"{op} {'to' if op == 'send' else 'from'} rank {peer}"
        op = {UNNAMED_OP: "a collective", "wait": "a send or recv"}.get(self.op, self.op)
        return f"{op} #{self.seq}" if self.seq is not None else op


def blocks_in(scene: Scene) -> dict[int, Block]:
    finder = _Finder(scene)
    found = ((rank, finder.block_of(view)) for rank, view in scene.ranks.items())
    return {rank: block for rank, block in found if block}


class _Finder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._lowest: dict[JobGroup, int] = {}

    def block_of(self, view: RankView) -> Block | None:
        sample = view.sample
        if not view.stands_still or view.blind or sample.process_state == "stopped" or sample.exit:
            return None
        block = self._held_by(view)
        return None if block and view.is_stopped and not self._waits_anyway(block) else block

    def _waits_anyway(self, block: Block) -> bool:
        """Whether the call could not finish even if the debugger let go of its rank."""
        group, seq = block.group, block.seq
        if group is None or seq is None:
            peers = (self._scene.ranks.get(peer) for _, peer in block.transfers if peer is not None)
            return any(p and p.main and not (p.main.call or p.ledger.pending) for p in peers)
        members = filter(None, map(self._scene.ranks.get, group.members))
        entries = filter(None, (view.ledger.entry_at(group, seq) for view in members))
        ops = {family(entry.operation.op) for entry in entries}
        return len(ops) > 1 or self._lowest_issued(group) < seq

    def _held_by(self, view: RankView) -> Block | None:
        thread = _calling_thread(view)
        call = thread.call if thread else None
        ledger = view.ledger
        on_stream = any(group.on_stream for group in ledger.groups)
        # gloo runs each call by itself, so the one in the stack holds the rank, not an older one.
        if thread and call and not call.guessed and not (on_stream and ledger.pending):
            direct = call.op in STARTUP_OPS or call.op in ("send", "recv")
            if direct and ledger.untracked is None:
                return self._in_call(view, thread, call)
        if ledger.pending:
            return self._on_entry(view, _head(view, call), thread)
        if ledger.untracked and (call or self._scene.snapshot.from_dumps):
            return self._on_entry(view, ledger.untracked, thread)
        if thread and call:
            return self._in_call(view, thread, call)
        return self._by_counters(view)

    def _on_entry(self, view: RankView, entry: Collective, thread: Thread | None) -> Block | None:
        grip = Grip.FIRM if self._scene.snapshot.from_dumps else _grip(view, entry, thread)
        if grip is None:
            return None
        ledger, operation = view.ledger, entry.operation
        group = ledger.group_of(operation)
        site = operation.site or view.location
        since = view.sample.still_since
        if operation.op == "coalesced":
            return Block("wait", since, grip, site, group, None, entry, (("recv", None),))
        if not operation.is_p2p:
            return Block(operation.op, since, grip, site, group, entry.seq, entry)
        transfers = tuple(
            (other.operation.op, other.operation.peer)
            for other in ledger.pending
            if other.operation.is_p2p
            and (other.operation.group, other.p2p_seq) == (operation.group, entry.p2p_seq)
        ) or ((operation.op, operation.peer),)
        if len(transfers) > 1 or entry.created < ledger.last_done:
            grip = min(grip, Grip.LOOSE)
        return Block(operation.op, since, grip, site, group, None, entry, transfers)

    def _in_call(self, view: RankView, thread: Thread, call: Call) -> Block | None:
        sample, site = view.sample, site_of(thread.frames)
        if not (sample.uses_cuda or view.stack_is_current):
            return None
        grip = Grip.FIRM if thread.is_main or _joins(view.main) else Grip.ASIDE
        if grip is Grip.ASIDE and view.activity.work:
            return None
        since = sample.still_since
        if call.op in STARTUP_OPS:
            since = max(since, view.activity.moved_at)
            return Block(call.op, since, min(grip, Grip.LOOSE), site, members=call.members)
        if sample.sight == "stacks":
            since, grip = view.activity.moved_at, min(grip, Grip.LOOSE)
        if call.op in ("send", "recv"):
            return Block(call.op, since, grip, site, transfers=((call.op, call.peer),))
        group = self._unfinished_group(view)
        if group is not None:
            grip = min(grip, Grip.LOOSE) if group.on_stream else grip
            op = UNNAMED_OP if call.op == "wait" else call.op
            return Block(op, since, grip, site, group, view.ledger.issued[group])
        if _may_await_transfer(view, call):
            return Block("wait", since, min(grip, Grip.LOOSE), site, transfers=(("recv", None),))
        if call.guessed and sample.sight != "stacks":
            return None
        return Block(call.op, since, min(grip, Grip.LOOSE), site)

    def _by_counters(self, view: RankView) -> Block | None:
        """With no entry and no call in the stack, NCCL's counter may still show a rank ahead."""
        group = self._unfinished_group(view)
        main = view.main
        if group is None or (main.looping if main else view.sample.stack is not None):
            return None
        seq = view.ledger.issued[group]
        if view.sample.sight == "ring" and group.on_stream and seq > 1:
            return None  # The capture of a CUDA graph counts calls that it does not run.
        if view.activity.work and not view.sample.uses_cuda:
            return None
        held = main is None or not main.kernel_wait or in_cuda_wait(view.sample, main) or seq == 1
        grip = Grip.LOOSE if held else Grip.ASIDE
        return Block(UNNAMED_OP, view.sample.still_since, grip, view.location, group, seq)

    def _unfinished_group(self, view: RankView) -> JobGroup | None:
        """The group of a collective that the rank has issued and that left no entry."""
        ledger = view.ledger
        unrecorded = [
            g for g, issued in ledger.issued.items() if issued > ledger.recorded.get(g, 0)
        ]
        running = [g for g in unrecorded if not g.on_stream and ledger.groups[g].in_flight]
        ahead = (g for g in unrecorded if ledger.issued[g] > self._lowest_issued(g))
        return running[0] if running else next(ahead, None)

    def _lowest_issued(self, group: JobGroup) -> int:
        if group not in self._lowest:
            views = (self._scene.ranks.get(rank) for rank in group.members)
            counts = (
                view.ledger.issued.get(group, 0)
                for view in views
                if view and not view.blind and view.sample.sight != "stacks"
            )
            self._lowest[group] = min(counts, default=0)
        return self._lowest[group]


def _calling_thread(view: RankView) -> Thread | None:
    stack = view.sample.stack
    if view.main is None or view.main.call or stack is None:
        return view.main
    others = (t for t in stack.threads if t.confirmed and t.call and not t.call.guessed)
    return next(others, view.main)


def _joins(main: Thread | None) -> bool:
    frames = main.frames[:2] if main else ()
    return any(f.function == "join" and f.file.endswith("/threading.py") for f in frames)


def _may_await_transfer(view: RankView, call: Call) -> bool:
    """gloo's sends and recvs leave no entry, so a wait with nothing pending may be for one."""
    groups = view.sample.groups
    if call.op == "wait":
        return view.sample.sight == "stacks" or any(
            group.p2p_count or group.backend != "gloo" for group in groups
        )
    return call.guessed and call.op == UNNAMED_OP and any(group.p2p_count for group in groups)


def _head(view: RankView, call: Call | None) -> Collective:
    ledger = view.ledger
    newest = ledger.pending[-1].operation
    if newest.backend == "gloo" and call and not call.guessed:
        in_stack = call.op == newest.op or family(call.op) == family(newest.op)
        if in_stack and all(entry.operation.backend == "gloo" for entry in ledger.pending):
            return next(e for e in ledger.pending if e.operation.group == newest.group)
    # A send or recv that later calls have overtaken was posted early, and holds nothing up yet.
    current = (e for e in ledger.pending if not e.operation.is_p2p or e.created >= ledger.last_done)
    return next(current, ledger.pending[0])


def _grip(view: RankView, entry: Collective, thread: Thread | None) -> Grip | None:
    """None if the rank is getting on with something else."""
    sample, working = view.sample, view.activity.work
    if thread is None:
        stack = sample.stack
        moving = stack is not None and stack.taken_at >= sample.still_since
        return None if working and (moving or not sample.uses_cuda) else Grip.LOOSE
    if thread.call is not None and (thread.is_main or _joins(view.main)):
        several = len({pending.operation.group for pending in view.ledger.pending}) > 1
        unsure = several and thread.call.guessed and entry.operation.backend == "gloo"
        return Grip.LOOSE if unsure else Grip.FIRM
    if in_cuda_wait(sample, thread):
        return Grip.FIRM
    if sample.uses_cuda and not thread.kernel_wait and not thread.looping and working != "io":
        # Once the launch queue is full, any CUDA call spins.
        return Grip.ASIDE if entry.operation.is_p2p else Grip.LOOSE
    return None if working else Grip.ASIDE
