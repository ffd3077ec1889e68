"""The thread that trains, the threads that it waits for, and their part of a rank's sample."""

import math
from collections.abc import Collection

from msgspec.structs import replace

from gputop_dist.interpret import frames as known
from gputop_dist.interpret.issuers import Bystander, Issuers, key_of
from gputop_dist.interpret.stillness import UNSEEN, Stillness
from gputop_dist.model.collectives import Collective
from gputop_dist.model.snapshot import Effort, RankSample
from gputop_dist.model.stacks import Stack, Thread

# A shorter pause is part of a step.
OWN_STALL_SECONDS = 1.2
# The kernel dates a thread in clock ticks.
_START_ERROR_SECONDS = 0.05


def training_thread(stack: Stack | None, issuers: Collection[int] = ()) -> Thread | None:
    """The main thread, unless another shows more sign of training."""
    if stack is None or len(stack.threads) < 2:
        return stack.main if stack else None

    def merit(thread: Thread) -> tuple[int, bool, bool]:
        issues = key_of(thread) in issuers
        return _sign(thread, issues), issues, thread.is_main

    best = max(stack.threads, key=merit)
    return best if any(merit(best)) else None


def _sign(thread: Thread, issues: bool) -> int:
    sign = thread.facts.training_sign if thread.facts else ""
    if not _is_started_by_python(thread):
        return 0  # Autograd's threads run hooks on behalf of the one that trains.
    if sign == "calls_backward" or known.BACKWARD.is_among(thread.frames):
        return 2
    # One that saves or averages weights holds the model too.
    return int(sign == "holds_model" and (issues or thread.is_main))


def awaited_by(trainer: Thread, stack: Stack, stalled_at: float = math.inf) -> tuple[Thread, ...]:
    """Those that can end its wait, and those that they wait for in turn. The nearest come first."""
    if len(stack.threads) < 2:
        return ()
    others = {thread.tid: thread for thread in stack.threads if thread is not trainer}
    chain = [trainer]
    for waiter in chain:
        tids: list[int | None] = list(waiter.facts.awaits or ()) if waiter.facts else []
        if known.BACKWARD.is_among(waiter.frames[:1]):
            tids += [tid for tid, t in others.items() if _is_autograds(t)]
        elif waiter.facts is None and known.THREAD_JOIN.is_among(waiter.frames[:2]):
            tids += others  # py-spy does not show which one it joins.
        elif waiter is trainer and not (tids or waiter.call):
            # It may be polling for a thread that it has just set to work.
            tids += [tid for tid, t in others.items() if _started_since(t, stalled_at)]
        chain += [others.pop(tid) for tid in tids if tid in others]
    return tuple(chain[1:])


def _started_since(thread: Thread, moment: float) -> bool:
    started_at = thread.facts.started_at if thread.facts else None
    return started_at is not None and started_at >= moment - _START_ERROR_SECONDS


def _is_started_by_python(thread: Thread) -> bool:
    return thread.is_main or known.THREAD_START.is_among(thread.frames[-1:])


def _is_autograds(thread: Thread) -> bool:
    return thread.name.startswith(known.AUTOGRAD_THREAD) or not _is_started_by_python(thread)


def effort_of(trainer: Thread | None, awaited: tuple[Thread, ...], whole: Effort) -> Effort:
    """Another thread's work excuses nothing. Where they cannot be told apart, all count."""
    if trainer is None or trainer.facts is None:
        return whole
    threads = (trainer, *awaited)
    tids = {thread.tid for thread in threads}
    parts = [part for part in whole.others if part.tid in tids]
    cpu, io_bytes = sum(part.cpu for part in parts), sum(part.io_bytes for part in parts)
    if any(thread.is_main for thread in threads):
        cpu += max(0.0, whole.cpu - sum(part.cpu for part in whole.others))
        io_bytes += max(0, whole.io_bytes - sum(part.io_bytes for part in whole.others))
    own = sum(part.wakeups for part in parts if part.tid == trainer.tid)
    return replace(
        whole, cpu=cpu, io_bytes=io_bytes, wakeups=whole.wakeups if trainer.is_main else own
    )


def _without_calls(stack: Stack, but: tuple[Thread, ...]) -> Stack:
    kept = {thread.tid for thread in but}
    threads = (t if t.tid in kept or not t.call else replace(t, call=None) for t in stack.threads)
    return replace(stack, threads=tuple(threads))


class TrainingPart:
    """Leaves out the groups of side threads, whose calls would hide that training stands still."""

    __slots__ = (
        "_bystander",
        "_history",
        "_issuers",
        "_looked_at",
        "_still",
        "_stillness",
        "is_undecided",
        "may_train_elsewhere",
    )

    def __init__(self) -> None:
        self._issuers = Issuers()
        self._bystander = Bystander()
        self._stillness = Stillness()
        self._still = UNSEEN
        self._history: tuple[Collective, ...] = ()
        self._looked_at = 0.0
        self.may_train_elsewhere = False
        """The groups that were left out move, and no thread shows any sign of training."""
        self.is_undecided = False
        """Only more looks can tell whether the training thread's groups move."""

    def of(self, sample: RankSample) -> tuple[RankSample, Thread | None]:
        self._issuers.note(sample)
        self.may_train_elsewhere = self.is_undecided = False
        stack, issuers = sample.stack, self._issuers.by_group
        if stack is None:
            return sample, None
        trainer = training_thread(stack, issuers.values())
        if trainer is None or len(stack.threads) < 2:
            return sample, trainer
        training = (trainer, *awaited_by(trainer, stack))
        side = {key_of(t) for t in stack.threads if not _is_autograds(t)}
        side -= set(map(key_of, training))
        aside = {group for group, thread in issuers.items() if thread in side}
        if not sample.history and len(training) == 1:
            aside = self._bystander.groups_that_move(sample, trainer)
            is_new = trainer.facts and sample.seen_at - trainer.same_since < 2 * OWN_STALL_SECONDS
            if is_new and len(sample.groups) > 1 and self._issuers.may_be_several(sample):
                self.is_undecided = not self._bystander.has_moved
        groups = tuple(group for group in sample.groups if group.name not in aside)
        if not (aside and groups):
            return sample, trainer
        history = tuple(entry for entry in sample.history if entry.operation.group not in aside)
        if sample.seen_at != self._looked_at:
            self._looked_at = sample.seen_at
            # Entries leave the ring as the side thread's come, and that is no progress.
            self._history = history or self._history
            self._still = self._stillness.after_look(groups, self._history, sample.seen_at)
        since, dated, looks = self._still
        # Its own last call may have left the ring long ago.
        self.is_undecided = not dated and sample.seen_at - since < OWN_STALL_SECONDS
        looks = max(looks, 2) if dated else looks  # Its entries' times stand for an earlier look.
        if since >= sample.still_since or sample.seen_at - since < OWN_STALL_SECONDS:
            return sample, trainer
        part = replace(
            sample,
            groups=groups,
            history=self._history,
            stacks=tuple(_without_calls(s, training) if s is stack else s for s in sample.stacks),
            still_since=since,
            dated=dated,
            looks=looks,
        )
        self.may_train_elsewhere = not _sign(trainer, True)
        return part, trainer

    def has_lost_its_issuers(self, stack: Stack | None) -> bool:
        """Whether every thread that made its collectives has ended."""
        issuers = set(self._issuers.by_group.values())
        return bool(issuers and stack and issuers.isdisjoint(map(key_of, stack.threads)))
