"""From the ends of the wait graph to the faults that they show."""

from collections.abc import Sequence

from gputop_dist.diagnosis.absence import absences, missing_dumps
from gputop_dist.diagnosis.blocking import Block, Grip
from gputop_dist.diagnosis.cycles import cycle_fault, ranks_in
from gputop_dist.diagnosis.dead_ends import out_of_sight, overtaken, stuck_call
from gputop_dist.diagnosis.fault import Fault
from gputop_dist.diagnosis.graph import follow_waits
from gputop_dist.diagnosis.meetings import Meeting
from gputop_dist.diagnosis.mismatch import mismatch_at, mismatch_in_stacks
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.diagnosis.standstill import standstill
from gputop_dist.diagnosis.startup import stuck_rendezvous, stuck_startup
from gputop_dist.model.stacks import STARTUP_OPS

# Past this many, one more of a kind adds nothing that a person would read.
_MOST_OF_A_KIND = 64


def faults_in(scene: Scene, blocks: dict[int, Block], meetings: Sequence[Meeting]) -> list[Fault]:
    if not meetings:
        fault = standstill(scene) if scene.ranks else stuck_rendezvous(scene)
        return [fault] if fault and not scene.snapshot.from_dumps else []
    roots, dead_ends, cycles = follow_waits(meetings)
    faults = []
    for cycle in cycles[:_MOST_OF_A_KIND]:
        faults += _in_cycle(cycle, roots, scene, blocks)
    dead_ends.sort(key=lambda meeting: (not meeting.sides, not meeting.finished))
    telling = sum(bool(meeting.sides or meeting.finished) for meeting in dead_ends)
    faults += [_at_dead_end(m, scene, blocks) for m in dead_ends[: telling + _MOST_OF_A_KIND]]
    unseen = [meeting for meeting in meetings if meeting.hidden and not meeting.sides]
    faults += absences(roots, scene, blocks, hidden=bool(unseen))
    if unseen and scene.snapshot.from_dumps:
        faults += _without_dumps([m for m in dead_ends if m.hidden], faults, scene, blocks)
    elif unseen:
        faults.append(out_of_sight(unseen, scene, blocks))
    return faults


def _in_cycle(
    cycle: list[Meeting], roots: dict[int, list[Meeting]], scene: Scene, blocks: dict[int, Block]
) -> list[Fault]:
    """Adds to `roots` the ranks that only seem to be part of the cycle."""
    ranks = ranks_in(cycle)
    aside = {rank for rank in ranks if blocks[rank].grip is Grip.ASIDE}
    if 0 < len(aside) < len(ranks):
        for meeting in cycle:
            for rank in aside.intersection(meeting.targets):
                roots.setdefault(rank, []).append(meeting)
        return []
    if any(meeting.block.op in STARTUP_OPS for meeting in cycle):
        return [stuck_startup(cycle, scene, blocks)]
    if any(meeting.hidden and not meeting.proven for meeting in cycle):
        return []
    return overtaken(ranks, scene, blocks) or [cycle_fault(cycle, scene, blocks)]


def _at_dead_end(meeting: Meeting, scene: Scene, blocks: dict[int, Block]) -> Fault:
    if meeting.sides:
        return mismatch_at(meeting, scene, blocks)
    if meeting.block.op in STARTUP_OPS:
        return stuck_startup([meeting], scene, blocks)
    if meeting.vague and not meeting.hidden:
        if meeting.block.transfers:
            return cycle_fault([meeting], scene, blocks)
        if fault := mismatch_in_stacks(meeting, scene, blocks):
            return fault
    return stuck_call(meeting, scene, blocks)


def _without_dumps(
    meetings: list[Meeting], faults: list[Fault], scene: Scene, blocks: dict[int, Block]
) -> list[Fault]:
    """A missing file is evidence, unless so many are missing that they were just not collected."""
    meetings = [meeting for meeting in meetings if not (meeting.sides or meeting.finished)]
    explained = any(fault.ranks for fault in faults)
    few = len(scene.unseen) <= (scene.world_size // 4 if explained else len(scene.ranks))
    return [missing_dumps(meetings, scene, blocks)] if meetings and few else []
