"""Whether a rank whose collectives stand still is doing any work."""

from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from gputop_dist.interpret import frames as known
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
_SECONDS = attrgetter("seconds")


class Activity(Struct, gc=False):
    """Follows one rank through one spell of stillness."""

    began: float
    moved_at: float
    """The last sign of real work."""
    grew_at: float
    """When its memory last passed its peak in this spell."""
    work: Work | None = None
    watched: float = 0.0
    """Seconds of this spell over which effort was measured."""
    _most_memory: int | None = None
    _efforts: tuple[Effort, ...] = ()
    _seen_at: float = 0.0
    _stack_at: float | None = None
    """When the first stack of this spell was taken."""
    _sites: tuple[Frame | None, ...] = ()
    _was_in_call: bool = False

    @classmethod
    def since(cls, began: float) -> "Activity":
        return cls(began, began, began)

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
        has_children = effort and (effort.child_cpu or effort.child_io_bytes)
        if effort and has_children and trainer and _is_cut_off(trainer, sample.stack):
            effort = replace(effort, child_cpu=0.0, child_io_bytes=0)
        # An interval that reaches back before the spell holds the work of the last step.
        if effort is not None and now - effort.seconds >= self.began - effort.seconds / 4:
            self.watched += effort.seconds
            self._efforts = _window((*self._efforts, effort))
            self.work = _work_in(self._efforts, spinning, trainer)
            if self.work and _work_in((effort,), spinning, trainer) and self._is_substantial():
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
        advanced_at = 0.0
        for thread in threads:
            if thread.facts and thread.facts.advanced_at:
                advanced_at = max(advanced_at, thread.facts.advanced_at)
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
        is_new = site not in self._sites
        novel = is_new and bool(self._sites) and (has_left_a_call or not goes_round)
        if is_new and len(self._sites) < _MOST_SITES:
            self._sites += (site,)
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


def _window(efforts: tuple[Effort, ...]) -> tuple[Effort, ...]:
    """The newest that span it."""
    while len(efforts) > 1 and sum(map(_SECONDS, efforts[1:])) >= _WINDOW_SECONDS:
        efforts = efforts[1:]
    return efforts


def _is_cut_off(trainer: Thread, stack: Stack | None) -> bool:
    """From its children: it waits for a thread, and no thread is there to hear from them."""
    if stack is None or not known.NATIVE_THREAD_WAIT.matches(trainer.callee):
        return False
    return all(
        thread.kernel_wait == "sleep"
        or (thread.kernel_wait == "lock" and not known.PROCESS_LOCK.matches(thread.callee))
        for thread in stack.threads
    )


def _work_in(efforts: tuple[Effort, ...], spinning: bool, trainer: Thread | None) -> Work | None:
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
    if not (trainer and on_socket and wakeups >= _BUSY_WAKEUPS_A_SECOND * seconds):
        return None
    # Ray's loop wakes a hundred times a second, to look for signals.
    return None if known.RAY_TASK_LOOP.is_among(trainer.frames[:1]) else "io"
