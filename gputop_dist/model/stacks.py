"""Python stacks of ranks and of their workers."""

from typing import Literal

from msgspec import Struct

from gputop_dist.model.code import Frame

KernelWait = Literal[
    "", "lock", "sleep", "poll", "child", "file_lock", "disk", "file", "pipe", "socket", "tty"
]


class Call(Struct, frozen=True, gc=False):
    """A `torch.distributed` call that a thread is inside, with the few arguments that matter."""

    op: str
    peer: int | None = None
    members: tuple[int, ...] | None = None
    """Of a new group. Empty means all ranks."""
    rank: int | None = None
    world_size: int | None = None
    guessed: bool = False
    """The thread waits in native code that may be a collective, as backward or `.wait()` may."""


class Thread(Struct, frozen=True, gc=False):
    name: str
    tid: int | None
    is_main: bool
    frames: tuple[Frame, ...]
    """Innermost first."""
    same_since: float
    confirmed: bool = False
    """Its site may be cited. One look at a running thread is often torn, so that is not enough."""
    still: bool = False
    """The whole stack was the same at the last two looks."""
    looping: bool = False
    """Its variables changed between two looks at the same stack."""
    kernel_wait: KernelWait = ""
    """What it sleeps in, if it sleeps."""
    call: Call | None = None


class Stack(Struct, frozen=True, gc=False):
    """All Python threads of one process."""

    pid: int
    name: str
    is_worker: bool
    taken_at: float
    threads: tuple[Thread, ...]
    native: bool = False

    @property
    def main(self) -> Thread | None:
        return next((thread for thread in self.threads if thread.is_main), None)
