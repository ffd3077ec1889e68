"""A rendezvous, `init_process_group` or `new_group` that does not finish."""

from collections.abc import Sequence

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.diagnosis.fault import Fault, Patience, at, call_text, first_few
from gputop_dist.diagnosis.hardware import hardware_evidence
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.stacks import STARTUP_OPS
from gputop_dist.model.wording import named, sentence

_ADDRESS_STEP = (
    "Check that every node was started, with the same world size, address and port, "
    "and that no firewall closes that port."
)
_NEW_GROUP_STEP = (
    "Every rank must call new_group, members or not, with the same ranks and in the same order."
)


def phase_of(view: RankView) -> str | None:
    """How far a rank's start-up has come. None once it has finished a collective."""
    sample = view.sample
    main = sample.main_thread
    if not sample.torch_loaded:
        return "imports"
    if not sample.groups:
        if main and main.call and main.call.op == "init_process_group":
            return "process group"
        if main and any(frame.file.startswith("<frozen importlib") for frame in main.frames):
            return "imports"
        return None if sample.sight in ("stacks", "none") else "set-up"
    calls = sum((group.issued or 0) + group.p2p_count for group in sample.groups)
    begun = calls > 1 or view.ledger.last_done or sample.groups[0].issued is None
    return None if begun else "first collective"


def stuck_rendezvous(scene: Scene) -> Fault | None:
    """The launcher has started no rank, as it waits for other nodes."""
    job = scene.snapshot.job
    main = job.launcher_stack.main if job.launcher_stack else None
    if main is None or not any("/rendezvous/" in frame.file for frame in main.frames):
        return None
    return Fault(
        kind="startup",
        summary=f"{job.launcher} is still in its rendezvous, and has started no rank",
        since=job.started_at or main.same_since,
        seen_until=scene.now,
        patience=Patience.SLOW,
        evidence=("It starts its ranks only when as many nodes have joined as --nnodes asks for.",),
        next_steps=(_ADDRESS_STEP,),
    )


def stuck_startup(meetings: Sequence[Meeting], scene: Scene, blocks: dict[int, Block]) -> Fault:
    """`meetings` are a dead end or a cycle, with a start-up call among them."""
    first = next(meeting for meeting in meetings if meeting.block.op in STARTUP_OPS)
    block, launched = first.block, scene.snapshot.job.launched_size
    waiting = f"{named(first.waiters, 'waits', 'wait')} in {block.op}{at(block.site)}"
    step = _NEW_GROUP_STEP if block.op == "new_group" else _ADDRESS_STEP
    never_started = [rank for rank in first.hidden if launched and rank >= launched]
    elsewhere = [rank for rank in first.targets if blocks[rank].op != block.op]
    missing: list[int] = []
    if never_started:
        missing = never_started
        summary = f"{waiting}, and {named(missing, 'was', 'were')} never started"
        step = f"The script asks for {scene.world_size} ranks and {launched} were launched."
        step += " Make the two agree."
    elif first.targets:
        known = not first.vague and len(elsewhere) <= len(first.waiters)
        missing = elsewhere if known else []
        other = blocks[first.targets[0]]
        summary = f"{waiting}, but {named(first.targets, 'is', 'are')} in {call_text(other)}"
    elif first.hidden:
        summary = f"{waiting}, and {named(first.hidden, 'is', 'are')} out of sight"
    else:
        summary = f"{waiting}, and it does not finish"
    ranks = [rank for meeting in meetings for rank in meeting.waiters]
    views = [scene.ranks[rank] for rank in ranks]
    evidence, steps = hardware_evidence(scene, views, with_traps=True)
    calls = first_few(
        sentence(f"{named(m.waiters, 'is', 'are')} in {call_text(m.block)}") for m in meetings
    )
    return Fault(
        kind="startup",
        summary=summary,
        since=max(blocks[rank].since for rank in ranks),
        seen_until=min(view.sample.seen_at for view in views),
        patience=Patience.SLOW,
        ranks=tuple(sorted(missing)),
        sites=(*(blocks[rank].site for rank in missing if rank in blocks), block.site),
        evidence=(*calls, *evidence),
        next_steps=(step, *steps),
    )
