"""The three questions, for a rank whose memory may not be read."""

from msgspec import Struct

from gputop_dist.interpret.waits.blockage import BY_KERNEL_WAIT
from gputop_dist.interpret.work.activity import WINDOW_SECONDS
from gputop_dist.interpret.work.effort import BUSY_BYTES_A_SECOND, BUSY_CPU_SHARE
from gputop_dist.interpret.work.gpu_load import GpuFigures
from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.exterior import Exterior
from gputop_dist.model.hardware import Load
from gputop_dist.model.outline import Outline
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.work import WorkKind

_SPINNING = 0.95
"""A thread that takes this share of a core does not rest between passes."""
_SETTLING_SECONDS = 1.0
"""A thread that runs this soon after the last advance may still be on its way to its wait."""


class Outliner(Struct, gc=False):
    watched_since: float
    advanced_at: float | None = None
    _seen_at: float = 0.0
    _by_collectives: bool = False
    _moved_at: float | None = None
    _woke_at: float | None = None
    _talked_at: float | None = None
    _has_trained: bool = False
    _load: Load | None = None
    _recent: tuple[Exterior, ...] = ()

    def outline(self, sample: RankSample, exterior: Exterior, gpu: GpuFigures) -> Outline:
        load = _own_load(gpu)
        if sample.seen_at != self._seen_at:
            self._seen_at = sample.seen_at
            self._follow(exterior, load, sample.seen_at)
        moved_at = self._moved_at
        # On the CPU every collective is traffic, so the sockets know when the last one was.
        if exterior.gloo and not (exterior.has_nccl or exterior.autograd):
            moved_at = moved_at or exterior.traffic_at
        return Outline(
            advanced_at=self.advanced_at,
            by_collectives=self._by_collectives,
            blocked_on=BlockedOn.GPU if load == "waits" else self._blocked_on(exterior),
            work=_work_in(self._recent, load),
            gpu_load=load,
            main_leads=exterior.main_leads,
            moved_at=min(self._moved_at or self.watched_since, moved_at or self.watched_since),
            is_dated=moved_at is not None,
            watched_since=self.watched_since,
            wakes=self._wakes,
            main_works=exterior.main.cpu > BUSY_CPU_SHARE * exterior.seconds,
            talked_at=self._talked_at,
            has_trained=self._has_trained,
            has_gloo=exterior.gloo is not None,
            is_numbered=not sample.rank_inferred,
            output_at=exterior.output_at,
        )

    def _follow(self, exterior: Exterior, load: Load | None, now: float) -> None:
        is_first, self._recent = not self._recent, (*self._recent, exterior)
        while sum(later.seconds for later in self._recent[1:]) >= WINDOW_SECONDS:
            self._recent = self._recent[1:]
        self._has_trained |= bool(exterior.loader or exterior.autograd)
        if exterior.main.sleeps or exterior.main.cpu:
            self._woke_at = now
        has_run = exterior.main.sleeps or exterior.others.sleeps
        if has_run and (exterior.socket_bytes or (exterior.gloo and exterior.gloo.sleeps)):
            self._talked_at = now
        trains_on_gloo, backward = _trains_on_gloo(exterior), _may_have_run_backward(self._recent)
        # The thread that starts a pass sleeps through it. If that is no main thread, the GPU tells.
        if trains_on_gloo or (backward and (exterior.main.sleeps or load == "works")):
            self.advanced_at, self._by_collectives = now, trains_on_gloo
        works = _work_in(self._recent, load) and _work_in((exterior,), load)
        if works or backward or trains_on_gloo or (load != self._load and not is_first):
            self._moved_at = now
        self._load = load

    @property
    def _wakes(self) -> bool:
        return (self._woke_at or 0.0) > (self._moved_at or 0.0) + _SETTLING_SECONDS

    def _blocked_on(self, exterior: Exterior) -> BlockedOn:
        wait, wakes = exterior.main_wait, self._wakes
        if wait == "sleep" and wakes:
            return BlockedOn.POLLING
        # A loader looks every 5 s whether its workers live. A wait for a store's key never wakes.
        if wait == "poll" and wakes and exterior.loader:
            return BlockedOn.LOADER
        return BlockedOn.LOCK if wait == "lock" else BY_KERNEL_WAIT.get(wait, BlockedOn.UNKNOWN)


def _own_load(gpu: GpuFigures) -> Load | None:
    """A kernel that waits fills its GPU. Light ones that come and go touch as little memory."""
    if gpu.load != "waits":
        return gpu.load
    if not gpu.is_full:
        return "unclear"
    return None if gpu.is_shared else "waits"


def _may_have_run_backward(looks: tuple[Exterior, ...]) -> bool:
    """Autograd's thread sleeps on its queue between passes.

    One that is stuck inside a pass spins without a rest, or polls and is found in other sleeps.
    """
    last = looks[-1]
    rests = last.autograd and last.autograd.sleeps and last.autograd.cpu < _SPINNING * last.seconds
    return bool(rests) and not any(look.autograd_wait in ("sleep", "poll") for look in looks)


def _trains_on_gloo(exterior: Exterior) -> bool:
    """Collectives run, and cannot be just a heartbeat beside a training thread that is stuck."""
    if not (exterior.gloo and exterior.gloo.sleeps and exterior.socket_bytes):
        return False
    is_fed = exterior.loader and exterior.loader.io_bytes
    if is_fed or not (exterior.others.sleeps or exterior.others.cpu):
        return bool(exterior.main.sleeps)
    computes = exterior.main.cpu + exterior.others.cpu >= BUSY_CPU_SHARE * exterior.seconds
    return computes and exterior.socket_bytes >= BUSY_BYTES_A_SECOND * exterior.seconds


def _work_in(looks: tuple[Exterior, ...], load: Load | None) -> WorkKind | None:
    if load in ("works", "unclear"):
        return "gpu"
    seconds = sum(look.seconds for look in looks)
    if load == "waits":
        # CUDA and NCCL spin meanwhile, so only data on the network shows that the call gets on.
        sent = sum(look.socket_bytes for look in looks)
        return "io" if sent > BUSY_BYTES_A_SECOND * seconds else None
    own = [m for look in looks for m in (look.main, look.others, look.autograd) if m]
    moved = sum(m.io_bytes for m in own) + sum(e.children.io_bytes + e.socket_bytes for e in looks)
    if moved > BUSY_BYTES_A_SECOND * seconds:
        return "io"
    if sum(motion.cpu for motion in own) > BUSY_CPU_SHARE * seconds:
        return "cpu"
    return "child" if sum(look.children.cpu for look in looks) > BUSY_CPU_SHARE * seconds else None
