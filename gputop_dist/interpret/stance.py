"""What a rank's training thread shows. It holds for as long as its stack is found the same."""

from functools import lru_cache

from msgspec import Struct

from gputop_dist.interpret import frames as known
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.calls import SET_UPS
from gputop_dist.interpret.gpu_load import Fill
from gputop_dist.interpret.parts import spot_of, with_call
from gputop_dist.interpret.training import awaited_by
from gputop_dist.model.code import Frame, Handled, Scope
from gputop_dist.model.owners import site_of
from gputop_dist.model.profile import Spot
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Callee, Stack, Thread


class Stance(Struct, frozen=True, gc=False):
    site: Frame | None = None
    """Of its last whole stack, however old."""
    trainer: Thread | None = None
    """The training thread, if it was seen whole and since the rank's collectives last moved."""
    location: Frame | None = None
    spot: Spot | None = None
    awaited: tuple[Thread, ...] = ()
    """The threads that it waits for."""
    awaits_gpu: bool = False
    spins: bool = False
    """It burns CPU only to wait."""
    exception: Handled | None = None
    scopes: tuple[Scope, ...] = ()


UNKNOWN_STANCE = Stance()


def stance_of(
    sample: RankSample, stack: Stack, thread: Thread, reading: LogReading, fill: Fill
) -> Stance:
    callee, facts = thread.callee, thread.facts
    site, spot = _place_of(thread.frames, callee, sample.uses_cuda)
    if stack.taken_at < sample.still_since:
        return Stance(site)
    awaits_gpu = in_gpu_wait(sample, thread, _fills_its_gpu(fill, callee, reading))
    return Stance(
        site, thread, site, spot, awaited_by(thread, stack, sample.still_since),
        awaits_gpu, awaits_gpu or is_polling(thread),
        facts.exception if facts else None, facts.scopes if facts else (),
    )  # fmt: skip


def _fills_its_gpu(fill: Fill, callee: Callee | None, reading: LogReading) -> bool | None:
    """Whether the rank's own work does, and so may be what holds up its call."""
    if fill in ("full", "not full"):
        return fill == "full"
    pending = (entry.operation.traits for entry in reading.log.pending)
    is_in_collective = any(traits.on_stream for traits in pending) or bool(reading.unfinished)
    if fill == "full and shared":
        return is_in_collective or callee is None or _may_reach_the_gpu(callee)
    # With neither NVML nor the call's name, an unfinished collective is what fills it.
    return (is_in_collective and callee is None) or None


def _may_reach_the_gpu(callee: Callee) -> bool:
    if callee.on_host:
        return known.MAY_LEAVE_THE_HOST.matches(callee)
    return known.ON_A_TENSOR.matches(callee)


def in_gpu_wait(sample: RankSample, thread: Thread, is_full: bool | None) -> bool:
    """CUDA waits by spinning, so such a thread looks as busy as one that computes."""
    if not sample.uses_cuda or not thread.frames:
        return False
    callee = thread.callee
    if known.GPU_POLL.matches(callee):
        return True
    if thread.looping:
        return False
    if known.GPU_COPY.matches(callee):
        return is_full is not False
    return (
        known.SYNCHRONIZE.matches(thread.frames[0])
        or any(call.matches(callee) for call in known.GPU_WAITS)
        or known.NATIVE_GPU_WAIT.is_among(thread.native_frames)
        # Once the launch queue is full, any call spins.
        or bool(is_full and thread.still and not thread.kernel_wait)
    )


def is_polling(thread: Thread) -> bool:
    """Whether it burns CPU only to ask after another rank."""
    facts = thread.facts
    if facts is None:
        return False
    if facts.in_tight_while and any(poll.matches(facts.callee) for poll in known.POLLS):
        return True
    return thread.call is not None and thread.call.op in SET_UPS and not thread.looping


@lru_cache(maxsize=1024)
def _place_of(
    frames: tuple[Frame, ...], callee: Callee | None, uses_gpu: bool
) -> tuple[Frame | None, Spot | None]:
    """However many ranks there are, they stand in a few places."""
    return site_of(frames), with_call(spot_of(frames), callee, uses_gpu) if frames else None
