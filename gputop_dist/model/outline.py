"""What the exterior of a rank whose memory may not be read means."""

from msgspec import Struct

from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.hardware import Load
from gputop_dist.model.units import Time
from gputop_dist.model.work import WorkKind


class Outline(Struct, frozen=True, gc=False):
    """The answers to the three questions, as far as a rank's exterior gives them."""

    advanced_at: Time | None
    by_collectives: bool
    """Its last advance was seen in collectives, and so says something of the other ranks."""
    blocked_on: BlockedOn
    """What its main thread waits for. A wait in a collective on the CPU shows as a lock."""
    work: WorkKind | None
    gpu_load: Load | None
    main_leads: bool
    moved_at: Time
    """Its last advance or work, or change in its GPU's load. Failing those, the first look."""
    is_dated: bool
    """False while `moved_at` is only the first look."""
    watched_since: Time
    wakes: bool
    """Its main thread has run since the rank came to a stop."""
    main_works: bool
    talked_at: Time | None
    """When it was last seen to exchange data while one of the job's own threads ran."""
    has_trained: bool
    has_gloo: bool
    is_numbered: bool
    """False if its rank is only a guess from the order in which the processes started."""
    output_at: Time | None
