"""What one thread of a process is doing at this moment."""

import contextlib
import time
from functools import lru_cache

from msgspec.structs import replace

from gputop_dist.interpret import parts
from gputop_dist.interpret.frames import AUTOGRAD_THREAD
from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Spot
from gputop_dist.model.stacks import Callee
from gputop_dist.probes.cpython.callee import native_call
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.runtime import Runtime, ThreadState
from gputop_dist.probes.cpython.walker import Walk, Walker
from gputop_dist.probes.linux import procfs, threads
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.training.feeding import Feeding

_TRIES = 3
_CACHE_SECONDS = 10.0
_MOST_CALLEES = 8192
# An instruction makes the same call each time and on each rank, and finding it costs many samples.
_callees: dict[tuple[Frame, int], Callee | None] = {}
_with_call = lru_cache(maxsize=2048)(parts.with_call)


class SpotReader:
    def __init__(self, pid: int, runtime: Runtime) -> None:
        self._pid = pid
        self._runtime = runtime
        self._walker = Walker(runtime)
        self._feeding = Feeding()
        self._cached_at = time.monotonic()
        self._tids: dict[ThreadState, int | None] = {}
        self._autograd: list[ThreadState] = []
        self._outermost: tuple[str, str] | None = None
        self._thread: ThreadState | None = None

    def follow(self, tid: int) -> None:
        """That thread, or else the main one. Raises BadRead."""
        states = self._runtime.threads()
        if time.monotonic() - self._cached_at > _CACHE_SECONDS:
            self._walker.forget()
            self._cached_at = time.monotonic()
        if self._tids.keys() != set(states):
            tids = threads.outer_ids(self._pid, (state.inner_ids for state in states))
            self._tids = dict(zip(states, tids, strict=True))
            self._autograd = [state for state in states if self._is_autograds(state)]
        by_tid = {own: state for state, own in self._tids.items()}
        self._thread = by_tid.get(tid) or by_tid.get(self._pid)

    def _is_autograds(self, state: ThreadState) -> bool:
        stat = procfs.stat(self._pid, self._tids[state])
        return stat is not None and stat.name.startswith(AUTOGRAD_THREAD)

    def stack(self) -> Walk:
        """To drop a torn one would count against busy phases, so it is read again at once."""
        thread, tries_left = self._thread, _TRIES
        while thread and tries_left:
            tries_left -= 1
            try:
                walk = self._walker.walk(thread)
            except BadRead:
                continue
            # A generator that has just yielded leads to no caller.
            outermost = walk.frames[-1].code if walk.frames else None
            if outermost == self._outermost or not tries_left:
                self._outermost = outermost
                return walk
        return Walk()

    def live_frames(self) -> list[LiveFrame]:
        """With their variables. Raises BadRead unless they reach as far out as its stack did."""
        frames = self._runtime.frames(self._thread) if self._thread else []
        if not frames or frames[-1].place.code != self._outermost:
            raise BadRead("a stack that is cut short")
        return frames

    def spot(self, uses_gpu: bool) -> Spot | None:
        """Raises BadRead."""
        is_collecting = self._runtime.is_collecting()
        thread, walk = self._thread, self.stack()
        if thread is None or not walk.frames:
            return None
        spot = parts.spot_of(walk.frames)
        if is_collecting:
            return replace(spot, part="gc")
        if spot.part in ("backward", "optimizer"):
            self._feeding.note_training(walk)
        spot = self._with_wait(spot, thread, walk, uses_gpu)
        is_fetching = spot.part in ("other", "checkpoint") and self._feeding.is_fetching(walk)
        return parts.as_fetching(spot) if is_fetching else spot

    def _with_wait(self, spot: Spot, thread: ThreadState, walk: Walk, uses_gpu: bool) -> Spot:
        if parts.is_in_engine(spot):
            if not (uses_gpu or self._autograd):
                return replace(spot, part="communication") if self._is_waiting(thread) else spot
            if (hook := self._hook()) is None:
                return spot
            outer, (thread, walk) = walk.frames, hook
            spot = parts.spot_of(walk.frames + outer)
        if not parts.may_hide_a_wait(spot):
            return spot
        callee = self._callee(thread, walk.frames[0], walk.points[0].position)
        return _with_call(spot, callee, uses_gpu)

    def _is_waiting(self, thread: ThreadState) -> bool:
        """On the CPU the engine runs on its caller's thread, which sleeps only for gradients."""
        tid = self._tids[thread]
        return tid is not None and threads.awaits_condition(
            self._pid, tid, self._runtime.around_gil
        )

    def _hook(self) -> tuple[ThreadState, Walk] | None:
        """On a GPU, autograd's thread for that device runs backward's Python."""
        for thread in self._autograd:
            with contextlib.suppress(BadRead):
                if (walk := self._walker.walk(thread)).frames:
                    return thread, walk
        return None

    def _callee(self, thread: ThreadState, frame: Frame, position: int) -> Callee | None:
        """None also if the thread has moved on, and so was not waiting."""
        if (frame, position) not in _callees:
            with contextlib.suppress(BadRead, IndexError):
                top = self._runtime.frames(thread, most=1)[0]
                if (top.place, top.position) == (frame, position):
                    call = native_call(top, self._runtime.objects)
                    if self._runtime.frame_at(top.address).position == position:
                        if len(_callees) >= _MOST_CALLEES:
                            _callees.clear()
                        _callees[frame, position] = call.callee if call else None
        return _callees.get((frame, position))
