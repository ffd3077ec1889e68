"""Why a rank that waits for no other rank is standing still."""

from collections.abc import Sequence
from itertools import takewhile

from gputop_dist.interpret.look import Look, is_polling
from gputop_dist.interpret.side_threads import SideThreads
from gputop_dist.interpret.tables import frames as known
from gputop_dist.interpret.tables.backends import backend
from gputop_dist.model.blockage import Ambiguity, Blockage, BlockedOn, Reason
from gputop_dist.model.code import Frame
from gputop_dist.model.owners import Owner, is_users, owner, site_of
from gputop_dist.model.stacks import KernelWait, Thread
from gputop_dist.model.work import Child, FileLock

BY_KERNEL_WAIT: dict[KernelWait, BlockedOn] = {
    "disk": BlockedOn.DISK, "file": BlockedOn.FILE, "file_lock": BlockedOn.FILE_LOCK,
    "socket": BlockedOn.SOCKET, "pipe": BlockedOn.PIPE, "tty": BlockedOn.TERMINAL,
    "poll": BlockedOn.SOCKET_OR_PIPE, "brief_poll": BlockedOn.SOCKET_OR_PIPE,
    "child": BlockedOn.CHILD, "sleep": BlockedOn.SLEEP, "gil": BlockedOn.GIL,
}  # fmt: skip
# Queues and futures are made of events, so the order matters.
_BY_FRAME = (
    (known.QUEUE, BlockedOn.QUEUE),
    (known.THREAD_JOIN, BlockedOn.THREAD),
    *((frames, BlockedOn.FUTURE) for frames in known.FUTURES),
    (known.EVENT, BlockedOn.EVENT),
)
_ON_SOCKETS = BlockedOn.SOCKET, BlockedOn.SOCKET_OR_PIPE
_INPUTS = *_ON_SOCKETS, BlockedOn.TERMINAL, BlockedOn.PIPE, BlockedOn.QUEUE, BlockedOn.NEXT_CALL
_ON_JOINS = BlockedOn.THREAD, BlockedOn.THREAD_AT_EXIT
_ON_THREADS = *_ON_JOINS, BlockedOn.LOCK, BlockedOn.EVENT, BlockedOn.FUTURE
# A rank stays in these. From any other it may wake at any moment, and so is watched for longer.
_LASTING = (
    *(BlockedOn.DEBUGGER_PROMPT, BlockedOn.TEARDOWN, BlockedOn.TERMINAL, BlockedOn.PIPE),
    *(BlockedOn.QUEUE, BlockedOn.FILE_LOCK, BlockedOn.STORE, *_ON_THREADS),
)
_WATCH_LASTING_SECONDS, _WATCH_RESTLESS_SECONDS = 0.05, 1.2
# Without py-spy no stack ever comes.
_LONGEST_WAIT_FOR_STACK = 5.0
_MOST_WORKER_SITES = 3
_RECENT_CALLS = 8


def blockage_of(look: Look, sides: SideThreads) -> Blockage:
    reason, trainer = _reason(look, sides), look.trainer
    may_await_gpu = reason.on is BlockedOn.GPU or (trainer is None and look.sample.uses_cuda)
    raised_at = (reason.exception.site,) if reason.exception else ()
    return Blockage(
        reason,
        (*_stuck_workers(look), *_sites(look, reason), *raised_at),
        _needs_watching(look, reason),
        in_torch_wait=bool(trainer and trainer.call),
        may_await_gpu=may_await_gpu,
        hides_calls=may_await_gpu and _hides_calls(look),
        awaits_input=trainer is not None and _awaits_input(look, trainer, reason),
        child=_awaited_child(look, reason),
        ambiguity="side_thread" if sides.may_train else _ambiguity(look, reason),
        lock=_awaited_lock(look, reason),
    )


def thread_blocked_on(thread: Thread) -> BlockedOn:
    """Return what any thread is blocked on, as far as one look at it shows."""
    if _is_at_a_prompt(thread.frames):
        return BlockedOn.DEBUGGER_PROMPT
    return BlockedOn.LOADER if known.LOADER_WAIT.is_among(thread.frames) else _blocked_on(thread)


def _is_at_a_prompt(frames: tuple[Frame, ...]) -> bool:
    return known.DEBUGGER.is_among(frames[:12]) and known.DEBUGGER_PROMPT.is_among(frames)


def _reason(look: Look, sides: SideThreads) -> Reason:
    sample, trainer = look.sample, look.trainer
    if not look.coverage.threads:
        return Reason(
            BlockedOn.NOT_IN_DUMP if look.coverage.self_reported else BlockedOn.NOT_IN_LOG
        )
    if sample.process_state == "stopped":
        return Reason(BlockedOn.SIGNAL)
    unread = Reason(BlockedOn.DISK if sample.process_state == "disk" else BlockedOn.UNKNOWN)
    reason = _reason_in_stack(look, trainer, sides) if trainer else unread
    if sample.process_state != "traced":
        return reason
    # People attach a debugger to a rank because it hangs.
    was_stuck = (sample.traced_since or 0.0) - look.moved_at >= _WATCH_RESTLESS_SECONDS
    return reason if was_stuck and _lasts(look, reason) else Reason(BlockedOn.TRACER)


def _reason_in_stack(look: Look, trainer: Thread, sides: SideThreads) -> Reason:
    frames, facts = trainer.frames, trainer.facts
    if _is_at_a_prompt(frames):
        return Reason(BlockedOn.DEBUGGER_PROMPT)
    if look.awaits_gpu:
        return Reason(BlockedOn.GPU)
    exception = facts.exception if facts else None
    if exception and exception.type in known.NOTHING_YET:
        exception = None
    if known.THREADS_AT_EXIT.is_among(frames):
        return Reason(BlockedOn.THREAD_AT_EXIT, None, exception)
    if known.TEARDOWN.is_among(frame for frame in frames if not is_users(frame)):
        return Reason(BlockedOn.TEARDOWN, None, exception)
    if known.LOADER_WAIT.is_among(frames):
        worker_on = next(map(_blocked_on, _workers_in_user_code(look)), None)
        return Reason(BlockedOn.LOADER, worker_on, exception)
    ended, issuers_ended = facts.ended_thread if facts else "", sides.have_all_ended(look.sample)
    return Reason(_blocked_on(trainer, look.wakeups), None, exception, None, ended, issuers_ended)


def _blocked_on(thread: Thread, wakeups: int = 0) -> BlockedOn:
    in_store = any(call.matches(thread.callee) for call in known.STORE_CALL)
    if in_store or known.NATIVE_STORE.is_among(thread.native_frames):
        return BlockedOn.STORE
    if on := _in_ray(thread.frames):
        return on
    in_loop = wakeups > 1 or bool(thread.facts and thread.facts.in_tight_while)
    sleeps = thread.kernel_wait == "sleep" or known.SLEEP.matches(thread.callee)
    if (sleeps and in_loop) or is_polling(thread):
        polled = thread.facts.polled_input if thread.facts else ""
        return known.POLLED_INPUTS.get(polled, BlockedOn.POLLING)
    if thread.kernel_wait != "lock":
        return BY_KERNEL_WAIT.get(thread.kernel_wait, BlockedOn.UNKNOWN)
    if known.NATIVE_QUEUE.matches(thread.callee):
        return BlockedOn.QUEUE
    library = list(takewhile(lambda frame: owner(frame.file) is Owner.STDLIB, thread.frames))
    return next((on for frames, on in _BY_FRAME if frames.is_among(library)), BlockedOn.LOCK)


def _in_ray(frames: tuple[Frame, ...]) -> BlockedOn | None:
    library = list(takewhile(lambda frame: not is_users(frame), frames))
    if any(barrier.is_among(library) for barrier in known.RAY_BARRIERS):
        return BlockedOn.WORKERS_BARRIER
    if known.RAY_GET.is_among(frames[:1]):
        return BlockedOn.REMOTE_RESULT
    return BlockedOn.NEXT_CALL if known.RAY_TASK_LOOP.is_among(frames[:1]) else None


def _awaits_input(look: Look, thread: Thread, reason: Reason) -> bool:
    if reason.on not in _INPUTS or reason.exception or reason.ended_thread or thread.call:
        return False
    asks = any(frames.is_among(thread.frames) for frames in (*known.CLIENTS, known.CHILD))
    if asks or known.OUTPUT.matches(thread.callee) or known.PUT.is_among(thread.frames):
        return False
    # After training, a read may well be for the answer to an upload, so the rank has to listen.
    return look.sample.backward_passes == 0 or any(map(_listens, look.threads))


def _listens(thread: Thread) -> bool:
    """An event loop that runs one task hides that task's frames, which may be a training loop."""
    is_open = known.LISTENS.matches(thread.callee) or thread.kernel_wait == "tty"
    return is_open and not (thread.children or known.RUNS_ONE_TASK.is_among(thread.frames))


def _stuck_threads(look: Look, reason: Reason) -> Sequence[Thread]:
    return _workers_in_user_code(look) if reason.on is BlockedOn.LOADER else look.threads


def _awaited_child(look: Look, reason: Reason) -> Child | None:
    threads = _stuck_threads(look, reason)
    return next((child for thread in threads for child in thread.children if child.pid), None)


def _awaited_lock(look: Look, reason: Reason) -> FileLock | None:
    locks = (thread.facts.lock for thread in _stuck_threads(look, reason) if thread.facts)
    return next(filter(None, locks), None)


def _ambiguity(look: Look, reason: Reason) -> Ambiguity | None:
    if reason.on is BlockedOn.GPU:
        return "cpu_call" if look.gpu_wait_is_inferred else None
    return "slow_transfer" if reason.on in _ON_SOCKETS and look.wakeups else None


def _needs_watching(look: Look, reason: Reason) -> bool:
    sample, watched = look.sample, look.watched
    if sample.pid is None or not look.coverage.over_time:
        return False
    if reason.on is BlockedOn.SIGNAL:
        return sample.looks < 2
    if not look.stack_is_current and watched < _LONGEST_WAIT_FOR_STACK:
        return True
    return watched < (_WATCH_LASTING_SECONDS if _lasts(look, reason) else _WATCH_RESTLESS_SECONDS)


def _lasts(look: Look, reason: Reason) -> bool:
    if reason.on in _ON_THREADS and not reason.exception:
        # It is only as stuck as the threads that it may be waiting for.
        others = (t for t in _threads(look) if any(map(is_users, t.frames)))
        return all(thread.kernel_wait == "lock" for thread in others)
    return (reason.worker_on or reason.on) in _LASTING


def _hides_calls(look: Look) -> bool:
    """Whether the rank may be inside a call of which neither an entry nor its backend tells."""
    sample, log = look.sample, look.reading.log
    if sample.sight != "ring":
        # Only a backend that has finished all that it has counted has nothing hidden.
        counted = (group for group in sample.groups if backend(group.backend).on_stream)
        return not sample.groups or any(group.completed != group.issued for group in counted)
    if any(had_entry for _, had_entry in look.reading.unrecorded):
        return True  # A CUDA graph's calls are counted as it is captured.
    if any(not entry.operation.traits.is_numbered for entry in log.untracked[-_RECENT_CALLS:]):
        return True
    unknown = {group.name for group in sample.groups if group.in_flight is None}
    recent = (entry.operation for entry in sample.history[-_RECENT_CALLS:])
    return any(
        op.traits.is_p2p and op.group in unknown and backend(op.backend).retires_transfers_early
        for op in recent
    )


def _threads(look: Look) -> tuple[Thread, ...]:
    """Return the threads that the training thread may be waiting for."""
    if look.trainer is None or look.sample.stack is None or look.trainer.facts:
        return look.awaited
    return tuple(thread for thread in look.sample.stack.threads if thread is not look.trainer)


def _sites(look: Look, reason: Reason) -> list[Frame | None]:
    """A thread that is waited for takes the waiter's place, but a lock's holder only follows it."""
    others = (thread for thread in _threads(look) if thread.confirmed)
    sites = [site for t in others if (site := site_of(t.frames)) and is_users(site)]
    if reason.on in (BlockedOn.LOCK, BlockedOn.EVENT):
        return [look.location, *sites]
    return [*sites, look.location]


def _workers_in_user_code(look: Look) -> list[Thread]:
    """An idle worker waits for its next task in library code, so one in the user's is stuck."""
    sample = look.sample
    stacks = (s for s in sample.stacks if s.is_worker and s.taken_at >= sample.still_since)
    threads = [thread for stack in stacks for thread in stack.threads if thread.confirmed]
    return [
        t for t in threads if any(map(is_users, t.frames)) or known.LOADER_FETCH.is_among(t.frames)
    ]


def _stuck_workers(look: Look) -> list[Frame | None]:
    trainer = look.trainer
    waits = trainer and (
        trainer.kernel_wait != "sleep" or known.LOADER_WAIT.is_among(trainer.frames)
    )
    stuck = _workers_in_user_code(look)[:_MOST_WORKER_SITES] if waits else ()
    return [site_of(thread.frames) for thread in stuck]
