"""Why a rank that waits for no other rank is standing still."""

from gputop_dist.interpret import frames as known
from gputop_dist.interpret.backends import backend
from gputop_dist.interpret.evidence import Evidence
from gputop_dist.interpret.owners import Owner, is_users, owner, site_of
from gputop_dist.model.cause import BlockedOn, Cause, Reason
from gputop_dist.model.code import Frame
from gputop_dist.model.stacks import KernelWait, Thread

_BY_KERNEL_WAIT: dict[KernelWait, BlockedOn] = {
    "disk": BlockedOn.DISK,
    "file": BlockedOn.FILE,
    "socket": BlockedOn.SOCKET,
    "poll": BlockedOn.SOCKET_OR_PIPE,
    "pipe": BlockedOn.PIPE,
    "file_lock": BlockedOn.FILE_LOCK,
    "tty": BlockedOn.TERMINAL,
    "child": BlockedOn.CHILD,
    "sleep": BlockedOn.SLEEP,
}
# A rank stays in these. From any other it may wake at any moment, and so is watched for longer.
_LASTING = frozenset(
    (
        *(BlockedOn.DEBUGGER_PROMPT, BlockedOn.TEARDOWN, BlockedOn.TERMINAL, BlockedOn.PIPE),
        *(BlockedOn.LOCK, BlockedOn.QUEUE, BlockedOn.THREAD, BlockedOn.FILE_LOCK),
    )
)
_WATCH_LASTING_SECONDS, _WATCH_RESTLESS_SECONDS = 0.05, 1.2
# Without py-spy no stack ever comes.
_LONGEST_WAIT_FOR_STACK = 5.0
_MOST_WORKER_SITES = 3


def cause_of(rank: Evidence) -> Cause:
    reason, main = _reason(rank), rank.main
    has_stacks = reason.on not in (BlockedOn.EXITED, BlockedOn.NOT_IN_DUMP)
    may_await_gpu = reason.on is BlockedOn.GPU or (main is None and rank.sample.uses_cuda)
    return Cause(
        reason,
        (*_stuck_workers(rank), *_other_threads(rank), rank.location) if has_stacks else (),
        _needs_watching(rank, reason),
        in_torch_wait=bool(main and main.call),
        may_await_gpu=may_await_gpu,
        hides_calls=may_await_gpu and _hides_calls(rank),
    )


def _reason(rank: Evidence) -> Reason:
    sample, main = rank.sample, rank.main
    if rank.from_dumps:
        return Reason(BlockedOn.NOT_IN_DUMP)
    if sample.exit:
        return Reason(BlockedOn.EXITED, exit_code=sample.exit.code)
    if sample.process_state == "stopped":
        return Reason(BlockedOn.SIGNAL)
    if sample.process_state == "traced":
        return Reason(BlockedOn.TRACER)
    if main is None:
        return Reason(BlockedOn.DISK if sample.process_state == "disk" else BlockedOn.UNKNOWN)
    return _reason_in_stack(rank, main)


def _reason_in_stack(rank: Evidence, main: Thread) -> Reason:
    frames = main.frames
    if known.DEBUGGER.is_among(frames[:12]) and known.DEBUGGER_PROMPT.is_among(frames):
        return Reason(BlockedOn.DEBUGGER_PROMPT)
    if rank.awaits_gpu:
        return Reason(BlockedOn.GPU)
    if known.TEARDOWN.is_among(frame for frame in frames if not is_users(frame)):
        return Reason(BlockedOn.TEARDOWN)
    in_handler = any(frame.in_handler for frame in frames)
    if known.LOADER_WAIT.is_among(frames):
        worker_on = next(map(_blocked_on, _workers_in_user_code(rank)), None)
        return Reason(BlockedOn.LOADER, worker_on, in_handler)
    return Reason(_blocked_on(main, rank.activity.wakeups), None, in_handler)


def _blocked_on(thread: Thread, wakeups: int = 0) -> BlockedOn:
    if thread.kernel_wait == "sleep" and wakeups > 1:
        return BlockedOn.POLLING
    if thread.kernel_wait != "lock":
        return _BY_KERNEL_WAIT.get(thread.kernel_wait, BlockedOn.UNKNOWN)
    library = [frame for frame in thread.frames[:3] if owner(frame.file) is Owner.STDLIB]
    if known.QUEUE.is_among(library):
        return BlockedOn.QUEUE
    return BlockedOn.THREAD if known.JOIN_OR_RESULT.is_among(library) else BlockedOn.LOCK


def _needs_watching(rank: Evidence, reason: Reason) -> bool:
    sample, watched = rank.sample, rank.activity.watched
    if sample.exit or sample.pid is None:
        return False
    if reason.on is BlockedOn.SIGNAL:
        return sample.looks < 2
    if not rank.stack_is_current and watched < _LONGEST_WAIT_FOR_STACK:
        return True
    return watched < (_WATCH_LASTING_SECONDS if _lasts(rank, reason) else _WATCH_RESTLESS_SECONDS)


def _lasts(rank: Evidence, reason: Reason) -> bool:
    if reason.on in (BlockedOn.THREAD, BlockedOn.LOCK) and not reason.in_handler:
        # The main thread is only as stuck as the threads that it may be waiting for.
        others = (t for t in _threads(rank) if not t.is_main and any(map(is_users, t.frames)))
        return all(thread.kernel_wait == "lock" for thread in others)
    return (reason.worker_on or reason.on) in _LASTING


def _hides_calls(rank: Evidence) -> bool:
    """CUDA graphs, nccl2's batched sends and a recorder that is off all leave nothing pending."""
    if rank.sample.sight != "ring" or any(had_entry for _, had_entry in rank.reading.unrecorded):
        return True
    recent = (entry.operation for entry in rank.sample.history[-8:])
    return any(op.traits.is_p2p and not backend(op.backend).tracks_batches for op in recent)


def _threads(rank: Evidence) -> tuple[Thread, ...]:
    return rank.stack.threads if rank.stack and rank.main else ()


def _other_threads(rank: Evidence) -> list[Frame | None]:
    others = (thread for thread in _threads(rank) if thread.confirmed and not thread.is_main)
    return [site for t in others if (site := site_of(t.frames)) and is_users(site)]


def _workers_in_user_code(rank: Evidence) -> list[Thread]:
    """An idle worker waits for its next task in library code, so one in the user's is stuck."""
    sample = rank.sample
    stacks = (s for s in sample.stacks if s.is_worker and s.taken_at >= sample.still_since)
    threads = [thread for stack in stacks for thread in stack.threads if thread.confirmed]
    return [
        t for t in threads if any(map(is_users, t.frames)) or known.LOADER_FETCH.is_among(t.frames)
    ]


def _stuck_workers(rank: Evidence) -> list[Frame | None]:
    main = rank.main
    waits = main and (main.kernel_wait != "sleep" or known.LOADER_WAIT.is_among(main.frames))
    stuck = _workers_in_user_code(rank)[:_MOST_WORKER_SITES] if waits else ()
    return [site_of(thread.frames) for thread in stuck]
