"""Whether a rank whose collectives stand still is doing any work."""

from msgspec.structs import replace

from gputop_dist.interpret import frames as known
from gputop_dist.interpret.calls import SET_UPS
from gputop_dist.interpret.training import effort_of
from gputop_dist.model.code import Frame
from gputop_dist.model.snapshot import Effort, RankSample
from gputop_dist.model.stacks import Stack, Thread
from gputop_dist.model.state import Work

# Long enough to span the pauses of a rank that works in bursts.
_WINDOW_SECONDS = 4.0
# Above what polling and logging take, and below what real work gets on a crowded host.
_BUSY_CPU_SHARE = 0.08
_BUSY_BYTES_A_SECOND = 32 << 10
_BUSY_WAKEUPS_A_SECOND = 20
# More than it takes to wake, log a line and retry.
_REAL_WORK_CPU_SECONDS = 0.3
_MOST_SITES = 256
_LEAST_GROWTH = 1 << 20


def in_gpu_wait(sample: RankSample, trainer: Thread | None, is_full: bool | None) -> bool:
    """CUDA waits by spinning, so such a thread looks as busy as one that computes."""
    if not sample.uses_cuda or trainer is None or not trainer.frames:
        return False
    callee = trainer.callee
    if known.GPU_POLL.matches(callee):
        return True
    if trainer.looping:
        return False
    if known.GPU_COPY.matches(callee):
        return is_full is not False
    return (
        known.SYNCHRONIZE.matches(trainer.frames[0])
        or any(call.matches(callee) for call in known.GPU_WAITS)
        or known.NATIVE_GPU_WAIT.is_among(trainer.native_frames)
        # Once the launch queue is full, any call spins.
        or bool(is_full and trainer.still and not trainer.kernel_wait)
    )


def is_polling(trainer: Thread | None) -> bool:
    """Whether it burns CPU only to ask after another rank."""
    facts = trainer.facts if trainer else None
    if trainer is None or facts is None:
        return False
    if facts.in_tight_while and any(poll.matches(facts.callee) for poll in known.POLLS):
        return True
    return trainer.call is not None and trainer.call.op in SET_UPS and not trainer.looping


class Activity:
    """Follows one rank through one spell of stillness."""

    __slots__ = (
        *("_efforts", "_most_memory", "_seen_at", "_sites", "_stack_at", "_was_in_call"),
        *("began", "grew_at", "moved_at", "watched", "work"),
    )

    def __init__(self, began: float) -> None:
        self.began = began
        self.moved_at = began
        """The last sign of real work."""
        self.grew_at = began
        """When its memory last passed its peak in this spell."""
        self._most_memory: int | None = None
        self.work: Work | None = None
        self.watched = 0.0
        """Seconds of this spell over which effort was measured."""
        self._efforts: list[Effort] = []
        self._seen_at = 0.0
        self._stack_at: float | None = None
        """When the first stack of this spell was taken."""
        self._sites: set[Frame | None] = set()
        self._was_in_call = False

    @property
    def wakeups(self) -> int:
        return sum(effort.wakeups for effort in self._efforts)

    def observe(
        self,
        sample: RankSample,
        trainer: Thread | None,
        awaited: tuple[Thread, ...],
        site: Frame | None,
        spinning: bool,
    ) -> None:
        if sample.seen_at == self._seen_at:
            return
        self._seen_at = now = sample.seen_at
        self._follow_memory(sample.memory or 0, now)
        effort = sample.effort and effort_of(trainer, awaited, sample.effort)
        if effort and trainer and sample.stack and _is_cut_off(trainer, sample.stack):
            effort = replace(effort, child_cpu=0.0, child_io_bytes=0)
        # An interval that reaches back before the spell holds the work of the last step.
        if effort is not None and now - effort.seconds >= self.began - effort.seconds / 4:
            self.watched += effort.seconds
            self._efforts.append(effort)
            while sum(e.seconds for e in self._efforts[1:]) >= _WINDOW_SECONDS:
                del self._efforts[0]
            self.work = _work_in(self._efforts, spinning, trainer)
            if self.work and _work_in([effort], spinning, trainer) and self._is_substantial():
                self.moved_at = now
        if trainer is not None:
            self._follow_stack(sample, trainer, site, spinning)
            self._follow_loops(sample, (trainer, *awaited))

    def note_gpu_work(self, now: float) -> None:
        self.work, self.moved_at = self.work or "gpu", now

    def _is_substantial(self) -> bool:
        """A rank that wakes for a moment, to log or to retry, has not stopped being stuck."""
        cpu = sum(effort.cpu + effort.child_cpu for effort in self._efforts)
        return self.work == "io" or cpu >= _REAL_WORK_CPU_SECONDS

    def _follow_memory(self, memory: int, now: float) -> None:
        if self._most_memory is None:
            self._most_memory = memory
        elif memory > self._most_memory + _LEAST_GROWTH:
            self._most_memory, self.grew_at = memory, now

    def _follow_loops(self, sample: RankSample, threads: tuple[Thread, ...]) -> None:
        """A loop over requests or files gets on with hardly any CPU."""
        if self._stack_at is None:
            # What this stack shows to be new may have been done before the spell.
            self._stack_at = sample.stack.taken_at if sample.stack else sample.seen_at
        advanced_at = max((t.facts and t.facts.advanced_at) or 0.0 for t in threads)
        if advanced_at > self._stack_at:
            self.moved_at = max(self.moved_at, advanced_at)
            if sample.seen_at - advanced_at < _WINDOW_SECONDS:
                self.work = self.work or "loop"

    def _follow_stack(
        self, sample: RankSample, trainer: Thread, site: Frame | None, spinning: bool
    ) -> None:
        # A polling loop soon runs out of new lines, and a short one has none to begin with.
        goes_round = trainer.facts is not None and trainer.facts.in_tight_while
        # The end of a recv changes no counter, so to have left one is the only sign of it.
        has_left_a_call, self._was_in_call = self._was_in_call, trainer.call is not None
        novel = bool(self._sites) and site not in self._sites
        novel &= has_left_a_call or not goes_round
        if len(self._sites) < _MOST_SITES:
            self._sites.add(site)
        if novel or (spinning and len(self._sites) > 1):
            self.moved_at = max(self.moved_at, trainer.same_since)
        if sample.sight == "stacks" and trainer.call is not None:
            # With no counters, one call is told from the next only by the thread's having woken.
            woke = (
                sample.effort is not None
                and sample.effort.wakeups
                and trainer.kernel_wait == "lock"
            )
            self.moved_at = sample.seen_at if woke or trainer.looping else self.moved_at
            self.moved_at = max(self.moved_at, trainer.same_since)


def _is_cut_off(trainer: Thread, stack: Stack) -> bool:
    """From its children: it waits for a thread, and no thread is there to hear from them."""
    if not known.NATIVE_THREAD_WAIT.matches(trainer.callee):
        return False
    return all(
        thread.kernel_wait == "sleep"
        or (thread.kernel_wait == "lock" and not known.PROCESS_LOCK.matches(thread.callee))
        for thread in stack.threads
    )


def _work_in(efforts: list[Effort], spinning: bool, trainer: Thread | None) -> Work | None:
    seconds = cpu = child_cpu = 0.0
    io_bytes = wakeups = 0
    for effort in efforts:
        seconds += effort.seconds
        cpu += effort.cpu
        child_cpu += effort.child_cpu
        io_bytes += effort.io_bytes + effort.child_io_bytes
        wakeups += effort.wakeups
    if seconds <= 0:
        return None
    if io_bytes >= _BUSY_BYTES_A_SECOND * seconds:
        return "io"
    if not spinning and cpu >= _BUSY_CPU_SHARE * seconds:
        return "cpu"
    if child_cpu >= _BUSY_CPU_SHARE * seconds:
        return "child"
    # The kernel does not count what recv and send move, so a download shows only as wakeups.
    on_socket = trainer is not None and trainer.kernel_wait in ("socket", "poll") and not spinning
    if trainer and known.RAY_TASK_LOOP.is_among(trainer.frames[:1]):
        return None  # It wakes a hundred times a second, to look for signals.
    return "io" if on_socket and wakeups >= _BUSY_WAKEUPS_A_SECOND * seconds else None
