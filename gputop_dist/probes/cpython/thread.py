"""One thread from look to look: where it is, what it is in, and whether it gets anywhere."""

import contextlib
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gputop_dist.interpret import calls
from gputop_dist.interpret import frames as known
from gputop_dist.interpret.owners import Owner, both_ends, owner, site_of
from gputop_dist.model.code import Frame, Handled, Scope
from gputop_dist.model.stacks import Facts, KernelWait, Thread, TrainingSign
from gputop_dist.probes.cpython import variables
from gputop_dist.probes.cpython.awaited import Party
from gputop_dist.probes.cpython.callee import NativeCall, native_call
from gputop_dist.probes.cpython.exceptions import handled_by
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.runtime import Runtime, ThreadState
from gputop_dist.probes.linux import procfs, threads
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.process import Process

T = TypeVar("T")
_TRIES = 3
_GLANCES, _GLANCE_PAUSE = 10, 0.0005
# A loop that polls is found in its call at most looks, and this bridges the others.
_POLL_MEMORY_SECONDS = 2.5
_INNER_SCOPES, _OUTER_SCOPES = 12, 6
_MOST_STATES = 4096


class _Novelty:
    """A loop that only goes round soon has nothing new to show."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self.last_at: float | None = None

    def note(self, parts: Sequence[Hashable], now: float, counts: bool = True) -> None:
        """`parts` are a stack's, the outermost first. It may be seen at any depth."""
        fresh = {hash(tuple(parts[: depth + 1])) for depth in range(len(parts))} - self._seen
        if fresh and self._seen and counts:
            self.last_at = now
        self._seen = fresh if len(self._seen) > _MOST_STATES else self._seen | fresh


class ThreadFollower:
    def __init__(self, process: Process, state: ThreadState, tid: int) -> None:
        self._process = process
        self._state = state
        self._tid = tid
        self._ran: threads.Runtime | None = None
        self._own_state: Hashable = None
        self._was_close = False
        self._values, self._positions = _Novelty(), _Novelty()
        self._poll: tuple[NativeCall, float] | None = None
        self._first_seen = time.time()
        self.thread = Thread("", tid, tid == process.pid, (), self._first_seen, ident=state.ident)
        self.party: Party | None = None
        self.is_linked = False
        self.spawn_index: int | None = None

    def look(self, runtime: Runtime, now: float, closely: bool, is_stopped: bool) -> bool:
        """Returns whether it had to be read again."""
        pid, tid, thread = self._process.pid, self._tid, self.thread
        ran = threads.runtime(pid, tid)
        rests = bool(thread.kernel_wait) or is_stopped
        if ran == self._ran and rests and thread.confirmed and (self._was_close or not closely):
            # A thread that has not been on a CPU since is where it was.
            if thread.looping or not thread.still:
                self.thread = replace(thread, still=True, looping=False)
            return False
        for _ in range(_TRIES):
            with contextlib.suppress(BadRead):
                self._read(runtime, now, closely, is_stopped)
                if self.thread.confirmed:
                    return True
        if self.thread is thread:
            self.thread = replace(
                thread, confirmed=False, still=False, looping=True, kernel_wait=""
            )
        self.party = None
        return True

    def link(self, awaits: tuple[int, ...] | None, ended_thread: str) -> None:
        facts = self.thread.facts
        if facts and (facts.awaits, facts.ended_thread) != (awaits, ended_thread):
            facts = replace(facts, awaits=awaits, ended_thread=ended_thread)
            self.thread = replace(self.thread, facts=facts)

    def _read(self, runtime: Runtime, now: float, closely: bool, is_stopped: bool) -> None:
        pid, tid, before, objects = self._process.pid, self._tid, self.thread, runtime.objects
        ran, stat = threads.runtime(pid, tid), procfs.stat(pid, tid)
        kernel_wait = threads.kernel_wait(pid, tid, stat)
        frames = self._frames(runtime)
        places = [frame.place for frame in frames]
        call = _or_none(lambda: native_call(frames[0], objects)) if frames else None
        own = _own_frames(frames)
        state = tuple(_or_none(lambda f=f: variables.own_state(f, objects)) for f in own)  # type: ignore[misc]
        state += tuple((frame.address, frame.position) for frame in frames[:1])
        positions = self._loop_positions(runtime, own, frames)
        # The kernel adds to a running thread's time only at each tick.
        is_whole = (bool(kernel_wait) or is_stopped) and threads.runtime(pid, tid) == ran
        has_moved = self._own_state not in (None, (state, positions))
        runs_python = False
        if not is_whole:
            again = self._frames(runtime)
            runs_python = [(f.address, f.position) for f in again[:1]] != list(state[len(own) :])
            is_whole = site_of([frame.place for frame in again]) == site_of(places)
            call = None if runs_python else call
        if closely and not (kernel_wait or is_stopped) and (has_moved or not self._was_close):
            runs_python |= self._glance(runtime, frames, now)
        call = self._with_polls(call, kernel_wait, now)
        party = Party(objects, tid, frames, call)
        annotated = self._process.source_lines.annotate(places)
        shown = both_ends(annotated)
        repeated = shown == before.frames
        is_pinned = before.facts is not None and repeated and not (has_moved or runs_python)
        scopes: tuple[Scope, ...] = ()
        if closely:
            scopes = before.facts.scopes if before.facts and is_pinned and self._was_close else ()
            scopes = scopes or self._scopes(runtime, own, frames, annotated)
            values = [(scope.site.function, repr(scope.variables)) for scope in reversed(scopes)]
            self._values.note(values, now)
        self._positions.note([p for p in reversed(positions) if p], now, counts=self._was_close)
        facts = Facts(
            started_at=before.facts.started_at
            if before.facts
            else stat and round(stat.started_at, 2),
            callee=call.callee if call else None,
            pinned_since=before.facts.pinned_since if before.facts and is_pinned else now,
            changed_at=max(
                self._first_seen, self._values.last_at or 0, self._positions.last_at or 0
            ),
            in_tight_while=_is_in_tight_while(frames, own),
            training_sign=self._training_sign(runtime, own),
            exception=_or_none(lambda: self._exception(runtime, frames)),
            scopes=scopes,
        )

        def argument(at: int, name: str) -> str:
            return variables.as_argument(frames[at], name, objects)

        if self.spawn_index is None:
            self.spawn_index = calls.spawn_index(places, argument)
        name = "MainThread" if before.is_main else _or_none(lambda: party.name)
        self.thread = replace(
            before,
            name=name or (stat.name if stat else f"thread {tid}"),
            frames=before.frames if repeated else shown,
            same_since=before.same_since if repeated and before.facts else now,
            confirmed=is_whole,
            still=not runs_python and (repeated or bool(kernel_wait) or before.facts is None),
            looping=runs_python
            or (has_moved and (repeated or self._was_close) and (repeated or not kernel_wait)),
            kernel_wait=kernel_wait,
            call=calls.call_in(places, argument, kernel_wait, facts.callee),
            facts=facts,
        )
        self._ran, self._own_state, self._was_close = ran, (state, positions), closely
        self.party, self.is_linked = party if closely else None, False

    def _frames(self, runtime: Runtime) -> list[LiveFrame]:
        """Below its start, a forked process still has the frames that its parent had then."""
        frames = runtime.frames(self._state)
        for at, frame in enumerate(frames):
            if frame.code.function in known.FORKED.functions and known.FORKED.matches(frame.place):
                return frames[: at + 1]
        return frames

    def _loop_positions(
        self, runtime: Runtime, own: Sequence[LiveFrame], frames: Sequence[LiveFrame]
    ) -> tuple[Hashable, ...]:
        running = {frame.address for frame in frames}
        found = []
        for frame in own:
            with contextlib.suppress(BadRead):
                found.append(variables.loop_positions(frame, runtime, running))
        return tuple(found)

    def _glance(self, runtime: Runtime, frames: Sequence[LiveFrame], now: float) -> bool:
        """Whether it leaves its instruction within a few milliseconds."""
        first, has_moved = [(frame.address, frame.position) for frame in frames[:1]], False
        for _ in range(_GLANCES):
            time.sleep(_GLANCE_PAUSE)
            try:
                top = runtime.frames(self._state, most=1)
                has_moved |= [(frame.address, frame.position) for frame in top] != first
                self._with_polls(native_call(top[0], runtime.objects) if top else None, "", now)
            except BadRead:
                has_moved = True
        return has_moved

    def _with_polls(
        self, call: NativeCall | None, kernel_wait: KernelWait, now: float
    ) -> NativeCall | None:
        if call and any(poll.matches(call.callee) for poll in known.POLLS):
            self._poll = call, now
        elif self._poll and not kernel_wait and now - self._poll[1] < _POLL_MEMORY_SECONDS:
            return self._poll[0]
        return call

    def _scopes(
        self,
        runtime: Runtime,
        own: Sequence[LiveFrame],
        frames: Sequence[LiveFrame],
        annotated: Sequence[Frame],
    ) -> tuple[Scope, ...]:
        sites, found = dict(zip(frames, annotated, strict=True)), []
        for frame in own:
            with contextlib.suppress(BadRead):
                found.append(Scope(sites[frame], variables.variables_of(frame, runtime.objects)))
        return tuple(found)

    def _training_sign(self, runtime: Runtime, own: Sequence[LiveFrame]) -> TrainingSign:
        with contextlib.suppress(BadRead):
            if any(known.BACKWARD_NAME in frame.code.names for frame in own):
                return "calls_backward"
            if self.thread.facts and self.thread.facts.training_sign:
                return "holds_model"
            held = (address for frame in own for address in frame.variables.values())
            bases = (runtime.objects.type_of(address).lineage[-1:] for address in held)
            return "holds_model" if any(base in known.MODEL_TYPES for base in bases) else ""
        return ""

    def _exception(self, runtime: Runtime, frames: Sequence[LiveFrame]) -> Handled | None:
        raised = handled_by(runtime, self._state, frames)
        if raised is None:
            return None
        site = site_of(self._process.source_lines.annotate(raised.frames))
        return Handled(raised.type, raised.message, site)


def _or_none(read: Callable[[], T]) -> T | None:
    """Each part of a look fails alone."""
    with contextlib.suppress(BadRead):
        return read()
    return None


def _own_frames(frames: Sequence[LiveFrame]) -> list[LiveFrame]:
    """Those of the job and its frameworks, whose variables say how far it has come."""
    own = [frame for frame in frames if owner(frame.code.file) < Owner.STDLIB]
    return own[:_INNER_SCOPES] + own[_INNER_SCOPES:][-_OUTER_SCOPES:]


def _is_in_tight_while(frames: Sequence[LiveFrame], own: Sequence[LiveFrame]) -> bool:
    """In its innermost frame, or in the job's own frame that called that."""
    inner = (*frames[:1], *own[:1])
    return any(f.code.program and f.code.program.is_in_tight_while(f.position) for f in inner)
