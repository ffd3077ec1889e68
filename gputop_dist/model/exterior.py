"""A rank whose memory may not be read, as the kernel shows it to any process of the same user."""

from msgspec import Struct

from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.hardware import Load
from gputop_dist.model.stacks import KernelWait
from gputop_dist.model.units import Time
from gputop_dist.model.work import WorkKind


class Motion(Struct, frozen=True, gc=False):
    """What some threads or processes did between two looks."""

    cpu: float = 0.0
    io_bytes: int = 0
    sleeps: int = 0
    """Times that they went to sleep. A thread that spins or stays asleep has none."""


class Exterior(Struct, frozen=True, gc=False):
    """What was read at one look."""

    seconds: float
    """Since the look before."""
    main: Motion
    main_wait: KernelWait
    main_leads: bool
    """No other thread of the job's own has used more CPU than the main one."""
    others: Motion
    """The job's other threads, without those of torch, gloo and CUDA that have names."""
    children: Motion
    autograd: Motion | None
    """Autograd's threads for GPUs. None until the first backward pass has started them."""
    autograd_wait: KernelWait
    gloo: Motion | None
    """The workers that run gloo's collectives. None if there are none."""
    has_nccl: bool
    loader: Motion | None
    """Those of the children that are a DataLoader's workers. None if there are none."""
    socket_bytes: int
    traffic_at: Time | None
    """When one of its TCP sockets last carried data."""
    output_at: Time | None
    """When its log was last written, if that is a file."""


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
    is_numbered: bool
    """False if its rank is only a guess from the order in which the processes started."""
    output_at: Time | None
