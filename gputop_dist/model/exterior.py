"""A rank whose memory may not be read, as the kernel shows it to any process of the same user."""

from msgspec import Struct

from gputop_dist.model.stacks import KernelWait
from gputop_dist.model.units import Time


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
