"""Whether a rank whose collectives stand still is doing any work."""

from gputop_dist.interpret import frames as known
from gputop_dist.model.code import Frame
from gputop_dist.model.snapshot import Effort, RankSample
from gputop_dist.model.stacks import Thread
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


def in_gpu_wait(sample: RankSample, main: Thread | None) -> bool:
    """CUDA waits by spinning, so such a thread looks as busy as one that computes."""
    if not sample.uses_cuda or main is None or main.looping or not main.frames:
        return False
    innermost = main.frames[0]
    return known.SYNCHRONIZE.matches(innermost) or bool(known.GPU_WAIT_TEXT.search(innermost.text))


class Activity:
    """Follows one rank through one spell of stillness."""

    __slots__ = ("_efforts", "_seen_at", "_sites", "began", "moved_at", "watched", "work")

    def __init__(self, began: float) -> None:
        self.began = began
        self.moved_at = began
        """The last sign of real work."""
        self.work: Work | None = None
        self.watched = 0.0
        """Seconds of this spell over which effort was measured."""
        self._efforts: list[Effort] = []
        self._seen_at = 0.0
        self._sites: set[Frame | None] = set()

    @property
    def wakeups(self) -> int:
        return sum(effort.wakeups for effort in self._efforts)

    def observe(
        self, sample: RankSample, main: Thread | None, site: Frame | None, spinning: bool
    ) -> None:
        if sample.seen_at == self._seen_at:
            return
        self._seen_at = now = sample.seen_at
        effort = sample.effort
        # An interval that reaches back before the spell holds the work of the last step.
        if effort is not None and now - effort.seconds >= self.began - effort.seconds / 4:
            self.watched += effort.seconds
            self._efforts.append(effort)
            while sum(e.seconds for e in self._efforts[1:]) >= _WINDOW_SECONDS:
                del self._efforts[0]
            self.work = _work_in(self._efforts, spinning, main)
            if self.work and _work_in([effort], spinning, main) and self._is_substantial():
                self.moved_at = now
        if main is not None:
            self._follow_stack(sample, main, site, spinning)

    def _is_substantial(self) -> bool:
        """A rank that wakes for a moment, to log or to retry, has not stopped being stuck."""
        cpu = sum(effort.cpu + effort.child_cpu for effort in self._efforts)
        return self.work == "io" or cpu >= _REAL_WORK_CPU_SECONDS

    def _follow_stack(
        self, sample: RankSample, main: Thread, site: Frame | None, spinning: bool
    ) -> None:
        # A polling loop soon runs out of new lines.
        novel = bool(self._sites) and site not in self._sites
        if len(self._sites) < _MOST_SITES:
            self._sites.add(site)
        if novel or (spinning and len(self._sites) > 1):
            self.moved_at = max(self.moved_at, main.same_since)
        if sample.sight == "stacks" and main.call is not None:
            # With no counters, one call is told from the next only by the thread's having woken.
            woke = (
                sample.effort is not None and sample.effort.wakeups and main.kernel_wait == "lock"
            )
            self.moved_at = sample.seen_at if woke or main.looping else self.moved_at
            self.moved_at = max(self.moved_at, main.same_since)


def _work_in(efforts: list[Effort], spinning: bool, main: Thread | None) -> Work | None:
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
    on_socket = main is not None and main.kernel_wait in ("socket", "poll") and not spinning
    return "io" if on_socket and wakeups >= _BUSY_WAKEUPS_A_SECOND * seconds else None
