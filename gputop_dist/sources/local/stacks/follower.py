"""One process's stacks: from our own reader, from py-spy, and from below the interpreter."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from gputop_dist.interpret.tables import calls
from gputop_dist.model.code import Frame
from gputop_dist.model.stacks import Stack, Thread
from gputop_dist.probes.cpython import pyspy
from gputop_dist.probes.cpython.native import native_frames
from gputop_dist.probes.process import Process
from gputop_dist.sources.local.stacks.children import AwaitedChildren
from gputop_dist.sources.local.stacks.spied import SpiedThreads
from gputop_dist.sources.local.stacks.threads import ThreadReader, runs_the_job

# Unwinding costs as much as a hundred looks, so it waits until a thread has stayed.
_UNWIND_AFTER_SECONDS = 1.5
_MOST_UNWOUND_AT_ONCE, _MOST_UNWOUND_ON_REQUEST = 4, 64


class StackFollower:
    def __init__(self, process: Process, is_worker: bool = False) -> None:
        self.process = process
        self._is_worker = is_worker
        self._reader = ThreadReader(process)
        self._spied = SpiedThreads(process)
        self._children = AwaitedChildren(process)
        self.family: Sequence[Process] = ()
        """The processes under this one, while it matters which of them a thread waits for."""
        self._unwound: dict[int, tuple[float, tuple[Frame, ...]]] = {}
        self.stack: Stack | None = None
        self.is_cheap = False
        """The last look needed no py-spy."""
        self.problem: str | None = None
        self.tried_at = 0.0

    @property
    def spawned(self) -> calls.Spawned | None:
        return self._reader.spawned or self._spied.spawned

    def look(self, closely: bool = False, on_request: bool = False, native: bool = False) -> None:
        """`native` has py-spy pause the process, for the native frames of running threads too."""
        self.tried_at = now = time.time()
        if self.process.memory.is_denied():
            # py-spy would turn to /proc/PID/mem, which can reach a device's pages.
            self.problem = "its memory may not be read"
            return
        self.process.live_variables()  # The script may have loaded a secret since the last look.
        own = self._reader.look(now, closely)
        self.is_cheap = own is not None
        try:
            found = own or self._spied.look(now, native)
        except pyspy.StackError as error:
            self.problem = str(error)
            return
        found = self._with_native_frames(found, now, on_request) if closely else found
        if self.family:
            found = self._children.added_to(found, self.family, self._reader.polled if own else {})
        self._publish(found, now, native and own is None)

    def ask_py_spy(self, native: bool) -> None:
        """After a look of our own, whose frames stand if py-spy fails."""
        own, now = self.stack, time.time()
        # Without the GIL, py-spy 0.4 gives wrong lines for all threads but the first.
        if own is None or not self.is_cheap or self._reader.is_free_threaded:
            return
        try:
            self._publish(_with_frames_of(self._spied.look(now, native), own.threads), now, native)
        except pyspy.StackError as error:
            self.problem = str(error) if native else None

    def _publish(self, found: Sequence[Thread], now: float, native: bool) -> None:
        if self.process.is_alive():
            threads, before = tuple(found), self.stack.threads if self.stack else ()
            threads = before if threads == before else threads
            self.stack = Stack(
                self.process.pid, self.process.name, self._is_worker, now, threads, native
            )
            self.problem = None

    def _with_native_frames(
        self, found: list[Thread], now: float, on_request: bool
    ) -> list[Thread]:
        known, self._unwound = self._unwound, {}
        allowance = _MOST_UNWOUND_ON_REQUEST if on_request else _MOST_UNWOUND_AT_ONCE
        result = []
        for thread in found:
            tid, since = (
                thread.tid,
                thread.facts.pinned_since if thread.facts else thread.same_since,
            )
            if tid is not None and thread.kernel_wait and thread.confirmed:
                if tid in known and known[tid][0] == since:
                    self._unwound[tid] = known[tid]
                elif allowance and (on_request or self._is_worth_unwinding(thread, now - since)):
                    allowance -= 1
                    if (frames := native_frames(self.process.memory, tid)) is not None:
                        self._unwound[tid] = since, frames
            frames = self._unwound[tid][1] if tid in self._unwound else ()
            call = calls.with_native_frames(thread.call, frames)
            result.append(replace(thread, native_frames=frames, call=call) if frames else thread)
        return result

    def _is_worth_unwinding(self, thread: Thread, stayed: float) -> bool:
        # With py-spy's frames alone, nothing else tells a wait for a send from a lock.
        is_due = stayed >= _UNWIND_AFTER_SECONDS or (thread.facts is None and thread.still)
        return is_due and not self._is_worker and runs_the_job(thread)


def _with_frames_of(spied: Sequence[Thread], own: Sequence[Thread]) -> list[Thread]:
    """py-spy's frames, with all else that we know of their threads."""
    frames = {thread.ident: thread.frames for thread in spied}
    return [replace(thread, frames=frames.get(thread.ident) or thread.frames) for thread in own]
