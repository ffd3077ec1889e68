"""Follows the signs of work in a rank, for as long as its collectives stand still."""

from msgspec import Struct

from gputop_dist.interpret.advance import Advances
from gputop_dist.interpret.look import Look
from gputop_dist.interpret.work.effort import OwnEffort, own_effort, work_in
from gputop_dist.model.code import Frame, Scope
from gputop_dist.model.stacks import Thread
from gputop_dist.model.work import Change, Work, WorkKind

# This is long enough to span the pauses of a rank that works in bursts.
WINDOW_SECONDS = 4.0
# This is more than it takes to wake, log a line and retry.
_REAL_WORK_CPU_SECONDS = 0.3
_MOST_SITES, _MOST_CHANGES = 256, 2
_LEAST_GROWTH = 1 << 20


class Activity(Struct, gc=False):
    began: float
    moved_at: float
    """When the rank last showed real work."""
    work: WorkKind | None = None
    watched_since: float | None = None
    efforts: tuple[OwnEffort, ...] = ()
    _seen_at: float = 0.0
    _first_stack_at: float | None = None
    _first_scopes: tuple[Scope, ...] = ()
    _model_runs: tuple[float, ...] = ()
    _sites: tuple[Frame | None, ...] = ()
    _was_in_call: bool = False
    _peak_memory: int = 0
    _grew_at: float = 0.0

    def observe(self, look: Look, advances: Advances) -> None:
        now = look.sample.seen_at
        if look.stands_still and now != self._seen_at:
            self._follow(look, advances)
            self._seen_at = now
        look.work, look.moved_at = self.work, self.moved_at
        look.watched = now - (self.watched_since or now)
        look.wakeups = sum(effort.wakeups for effort in self.efforts)

    def described(self, look: Look, kind: WorkKind) -> Work:
        facts = look.trainer.facts if look.trainer else None
        # One native call shows nothing new, however well it gets on.
        repeats = kind == "cpu" and look.trainer and look.trainer.looping
        return Work(
            kind,
            self.efforts[-1].busiest_child if kind == "child" else None,
            _changes(self._first_scopes, facts.scopes) if facts else (),
            max(facts.changed_at, self._grew_at, *self._model_runs) if facts and repeats else None,
        )

    def _follow(self, look: Look, advances: Advances) -> None:
        now, memory, model_at = look.sample.seen_at, look.sample.memory or 0, advances.model_at
        self.moved_at = max(self.moved_at, advances.collective_at or 0.0)
        self._follow_effort(look)
        if look.trainer:
            self._follow_sites(look, look.trainer)
            self._follow_loops(look)
        if self._seen_at and model_at and model_at > self._seen_at:
            self._model_runs = (*self._model_runs[-1:], model_at)
        if len(self._model_runs) > 1:  # The first run may be the one that is stuck.
            self._note("model", self._model_runs[-1], now)
        is_in_a_call = look.reading.log.pending or look.reading.unfinished
        if look.gpu.load == "works" and look.awaits_gpu and not is_in_a_call:
            self._note("gpu", now, now)
        if memory > self._peak_memory + _LEAST_GROWTH:
            self._peak_memory, self._grew_at = memory, now

    def _note(self, kind: WorkKind, at: float, now: float) -> None:
        self.moved_at = max(self.moved_at, at)
        if now - at < WINDOW_SECONDS:
            self.work = self.work or kind

    def _follow_effort(self, look: Look) -> None:
        now, effort = look.sample.seen_at, own_effort(look)
        # An interval that reaches back before the stall holds the work of the last step.
        if effort is None or now - effort.seconds < self.began - effort.seconds / 4:
            return
        self.watched_since = self.watched_since or now - effort.seconds
        self.efforts = (*self.efforts, effort)
        while sum(later.seconds for later in self.efforts[1:]) >= WINDOW_SECONDS:
            self.efforts = self.efforts[1:]
        self.work = work_in(self.efforts, look)
        # A rank that wakes for a moment, to log or to retry, has not stopped being stuck.
        cpu = sum(own.cpu + own.child_cpu for own in self.efforts)
        is_substantial = self.work == "io" or cpu >= _REAL_WORK_CPU_SECONDS
        if self.work and is_substantial and work_in((effort,), look):
            self.moved_at = now

    def _follow_loops(self, look: Look) -> None:
        """A loop over requests or files gets on with hardly any CPU."""
        facts = [thread.facts for thread in look.threads if thread.facts]
        if self._first_stack_at is None and look.sample.stack:
            # What this stack shows to be new may have been done before the stall.
            self._first_stack_at = look.sample.stack.taken_at
        if facts and not self._is_in_same_code(facts[0].scopes):
            self._first_scopes = facts[0].scopes
        advanced_at = max((own.advanced_at or 0.0 for own in facts), default=0.0)
        if self._first_stack_at and advanced_at > self._first_stack_at:
            self._note("loop", advanced_at, look.sample.seen_at)

    def _is_in_same_code(self, scopes: tuple[Scope, ...]) -> bool:
        """Whether the thread is still inside every loop that it was first found in."""
        loops = {(scope.code, line) for scope in scopes for line in scope.loops}
        first = [(scope.code, line) for scope in self._first_scopes for line in scope.loops]
        return bool(first) and loops.issuperset(first)

    def _follow_sites(self, look: Look, trainer: Thread) -> None:
        """A thread that comes to a new line has moved. A polling loop soon runs out of them."""
        goes_round = trainer.facts is not None and trainer.facts.in_tight_while
        # The end of a recv changes no counter, so to have left one is the only sign of it.
        has_left_a_call, self._was_in_call = self._was_in_call, trainer.call is not None
        is_new = look.location not in self._sites
        has_moved = is_new and bool(self._sites) and (has_left_a_call or not goes_round)
        if is_new and len(self._sites) < _MOST_SITES:
            self._sites += (look.location,)
        is_uncounted = look.sample.sight == "stacks" and trainer.call is not None
        if has_moved or is_uncounted or (len(self._sites) > 1 and look.spins):
            self.moved_at = max(self.moved_at, trainer.same_since)


def _changes(first: tuple[Scope, ...], now: tuple[Scope, ...]) -> tuple[Change, ...]:
    before = {(scope.code, own.name): own.value for scope in first for own in scope.variables}
    return tuple(
        Change(own.name, before[scope.code, own.name], own.value)
        for scope in now
        for own in scope.variables
        if own.in_loop and repr(before.get((scope.code, own.name), own.value)) != repr(own.value)
    )[:_MOST_CHANGES]
