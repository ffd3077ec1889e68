"""What can be wrong with a job none of whose ranks may be read."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.faults import Fault, FaultKind, Hardware, Ranks
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.work import WorkKind

OutsideDoubt = Literal["unseen_ranks", "traffic", "polling", "input"]


class Bearing(NamedTuple):
    """Ranks that look alike from outside: they wait in one way, or do one kind of work."""

    ranks: Ranks
    blocked_on: BlockedOn | None
    work: WorkKind | None
    gpu_rests: bool


class StillFromOutside(Fault, frozen=True, kw_only=True):
    kind: ClassVar[FaultKind | None] = "no_progress"
    bearings: Sequence[Bearing]
    odd_pid: int | None
    """The process that stands out, which is the first bearing's. Its rank may be unknown."""
    doubt: OutsideDoubt | None
    """What else than a hang would look the same."""
    is_dated: bool
    has_trained: bool
    output_at: float | None
    refusal: Unavailable | None
    hardware: Hardware


class OddFromOutside(StillFromOutside, frozen=True):
    kind = "absent"


class BusyFromOutside(StillFromOutside, frozen=True):
    kind = "busy"


class DoubtFromOutside(StillFromOutside, frozen=True):
    kind = None
