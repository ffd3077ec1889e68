"""What the samples mean. The rules of diagnosis see nothing rawer than this."""

from typing import Literal

from msgspec import Struct

from gputop_dist.model.call_log import CallLog
from gputop_dist.model.cause import Cause
from gputop_dist.model.code import Frame, Handled, Scope
from gputop_dist.model.coverage import Coverage
from gputop_dist.model.hardware import Allocator, Gpu, GpuUse, Host, Load, gpus_used
from gputop_dist.model.lazy import Lazy
from gputop_dist.model.profile import Progress, Spot, TimeUse
from gputop_dist.model.rank_call import RankCall
from gputop_dist.model.settings import Settings
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.units import ForecastTime, RankNumber, Size, Time
from gputop_dist.model.wait import Wait

Phase = Literal["imports", "set-up", "process group", "first collective"]
Work = Literal["cpu", "io", "child", "gpu", "loop", "compile"]
Error = Literal["timeout", "wrong_size", "lost_peer", "distributed", "lost_worker", "interrupt"]
"""`distributed` is any error out of a c10d call, which the first three always are."""
EndedBy = Literal["", "dismissal", "eviction"]
"""A launcher dismisses a worker that it has no more use for. A scheduler evicts a whole host."""


class Death(Struct, frozen=True, gc=False):
    rank: RankNumber
    time: Time
    code: int | None
    """The exit status, or minus the signal's number. None if it could not be read."""
    exception: str | None
    errors: frozenset[Error]
    """What the exception is known to mean."""
    oom_killed: bool | None
    alone: bool
    """No other rank was on its way out at that moment."""
    site: Frame | None
    """Where the exception was raised."""
    was_seen: bool = True
    """False if it was gone before the first look, whose time is then `time`."""
    notice: str | None = None
    ended_by: EndedBy = ""
    is_hearsay: bool = False
    """Its reader ended with it, so `time` is only that at which we heard."""


class StackState(Struct, frozen=True, gc=False):
    """The last stack of the training thread that is known to be whole."""

    site: Frame | None
    taken_at: Time
    is_fresh: bool
    """It was taken since the rank's collectives last moved."""
    in_call: bool
    unmoved_since: Time | None


class RankState(Struct, frozen=True, gc=False):
    """It follows from one rank's samples alone, whatever the other ranks do."""

    rank: RankNumber
    host: str
    pid: int | None
    seen_at: Time

    # How well it can be seen
    is_blind: bool
    """Too little is known of it now to judge it, or others by it."""
    by_stacks_alone: bool
    is_dated: bool
    """False while `still_since` is only the moment that we began to look."""

    # Whether it works
    stands_still: bool
    """Two looks in a row found the same collectives."""
    still_since: Time
    watched: float
    """Seconds of this stillness over which its effort was measured."""
    moved_at: Time
    """The last sign of real work."""
    work: Work | None
    is_working: bool
    repeats_since: Time | None
    """It has burnt CPU since then, with nothing new in its frames or its variables."""
    is_undecided: bool
    """Another thread makes collectives, and its own have not been watched for long enough."""
    may_train_elsewhere: bool
    """Another thread makes collectives, and nothing shows which of the two matters."""
    backward_passes: int | None
    may_train: bool
    """False only if it is known never to have run a backward pass, nor to be about to."""
    idles_in_call: bool
    """It is inside a collective that runs on the CPU, and does not compute meanwhile."""

    # What it is blocked on
    log: Lazy[CallLog]
    has_groups: bool
    wait: Wait | None
    waits_if_ahead: tuple[Wait, ...]
    """Collectives that may or may not have finished. It is in the first of them that some member
    has not issued, or has issued otherwise, and only if there is none in `wait`."""
    wait_if_level: Wait | None
    """The last of them, while it waits for its GPU. It is in that if every member is."""
    oldest_pending: Wait | None
    """Of any thread, whether or not it holds the rank up."""
    call: RankCall | None
    """Given that it is in `wait`."""

    # Why it does not work
    is_stopped: bool
    traced_since: Time | None
    """While a debugger holds it: the earliest at which it can have begun to."""
    cause: Cause | None
    """None while it works, or while its wait is more than doubtful and nothing has stopped it."""
    death: Death | None
    phase: Phase | None
    """How far start-up has come. None once it has finished a collective."""

    # Where it is
    stack: StackState | None
    location: Frame | None
    """The site of its stack, if that is fresh."""
    exception: Handled | None
    """The one that its training thread is handling."""
    scopes: tuple[Scope, ...]
    worker_location: Frame | None
    place: Spot | None
    """That of its stack if that is fresh, and else where it was most often of late."""

    # How it gets on
    time_use: TimeUse | None
    progress: Progress | None
    ends_at: ForecastTime | None

    # What it holds
    uses_gpu: bool
    gpus: tuple[GpuUse, ...]
    gpu_load: Load | None
    allocators: tuple[Allocator, ...]
    oom_at: Time | None
    """When it was last seen to run out of GPU memory."""
    memory: int | None
    """Anonymous and shared. The pages of a file that it maps are cache, which the kernel frees."""
    workers_memory: int | None
    loader_memory: int | None
    settings: Settings

    @property
    def calls(self) -> CallLog:
        """A rule that reads this of every rank is slow in a large job."""
        return self.log.value

    @property
    def site(self) -> Frame | None:
        """Of its last whole stack, however old."""
        return self.stack.site if self.stack else None


class JobState(Struct, frozen=True, gc=False, kw_only=True):
    now: float
    ranks: dict[int, RankState]
    hosts: dict[str, Host]
    world_size: Size
    unseen: tuple[int, ...]
    launcher: str
    launched_size: Size | None
    attempt: int
    started_at: float | None
    rendezvous_since: float | None
    """Set while the launcher waits for other nodes, and has started no rank."""
    ended: bool
    exit_code: int | None
    coverage: Coverage
    is_thinned: bool
    unavailable: tuple[Unavailable, ...]

    def gpus_of(self, state: RankState) -> list[Gpu]:
        return gpus_used(self.hosts.get(state.host), state.gpus)
