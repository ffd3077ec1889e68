"""Why a rank that waits for no other rank is standing still, in words."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.activity import in_cuda_wait
from gputop_dist.diagnosis.fault import Patience
from gputop_dist.diagnosis.scene import RankView
from gputop_dist.model.code import Frame, Owner, is_users, owner, site_of
from gputop_dist.model.stacks import Thread
from gputop_dist.model.wording import ending

_DEBUGGERS = ("/pdb.py", "/bdb.py", "/pydevd.py", "/IPython/core/debugger.py", "/pudb/debugger.py")
_TEARDOWN = frozenset(("destroy_process_group", "_shutdown", "_exit_function", "_shutdown_workers"))
_IO_STEP = "Check the file system or server that this line uses; a dead mount blocks for ever."


class Cause(NamedTuple):
    name: str
    state: str
    """What the rank is, to follow "is" or "are"."""
    next_step: str
    patience: Patience = Patience.STALL
    restless: bool = False
    """It may wake at any moment, so one glimpse does not show that it is stuck."""
    sites: tuple[Frame | None, ...] = ()

    @property
    def site(self) -> Frame | None:
        return self.sites[0] if self.sites else None


_LOCK = Cause(
    "lock",
    "blocked on a lock",
    "Find who holds it in that rank's other threads; a lock that is held at a fork stays held.",
)
_QUEUE = Cause("lock", "waiting on a queue", "Check whether the other end of the queue has died.")
_THREAD = Cause("lock", "waiting for a thread", "Look at what that thread waits for in its turn.")
_BY_KERNEL_WAIT = {
    "disk": Cause("io", "in uninterruptible sleep", _IO_STEP, Patience.SLOW, restless=True),
    "file": Cause("io", "blocked in file I/O", _IO_STEP, Patience.SLOW, restless=True),
    "socket": Cause("poll", "blocked on a socket", _IO_STEP, Patience.SLOW, restless=True),
    "poll": Cause("poll", "waiting for a socket or pipe", _IO_STEP, Patience.SLOW, restless=True),
    "pipe": Cause(
        "io", "blocked on a pipe", "Check the process at the pipe's other end.", Patience.SLOW
    ),
    "file_lock": Cause(
        "poll", "waiting for a file lock", "`lslocks` shows who holds it.", Patience.SLOW
    ),
    "tty": Cause("prompt", "waiting for terminal input", "Answer the prompt, or remove it."),
    "child": Cause(
        "child", "waiting for a child process", "Look at what the child does.", restless=True
    ),
    "sleep": Cause(
        "poll", "asleep", "Check why only some ranks sleep here, and for how long.", restless=True
    ),
}
_POLLING = Cause(
    "poll",
    "polling in a sleep loop",
    "Check what the loop waits for: if another rank makes it after a collective, it never comes.",
    restless=True,
)
_IDLE = Cause("idle", "doing no work", "Press s, or run `gputop-dist dump`, for its stack.")


def cause_of(view: RankView) -> Cause:
    sample, main = view.sample, view.main
    if sample.exit:
        step = "Make every rank run the same number of steps, and meet at a barrier before exit."
        return Cause("exited", f"gone: it {ending(sample.exit.code)}", step)
    sites = (*_stuck_workers(view), *_user_threads(view), view.location)
    if sample.process_state == "stopped":
        step = f"Resume it with `kill -CONT {sample.pid}` on {sample.host}."
        return Cause("stopped", "stopped by a signal", step, Patience.AT_ONCE, sites=sites)
    if sample.process_state == "traced":
        step = "Continue or detach the debugger."
        return Cause("stopped", "held by a debugger", step, Patience.AT_ONCE, True, sites)
    if main is None:
        found = _BY_KERNEL_WAIT["disk"] if sample.process_state == "disk" else _IDLE
        return found._replace(sites=sites, restless=sample.pid is not None)
    return _cause_in_stack(view, main)._replace(sites=sites)


def _cause_in_stack(view: RankView, main: Thread) -> Cause:
    frames = main.frames
    if any(frame.file.endswith(_DEBUGGERS) for frame in frames[:12]) and _at_prompt(frames):
        step = "Continue the debugger, or remove the breakpoint."
        return Cause("debugger", "at a debugger prompt", step, Patience.AT_ONCE)
    if in_cuda_wait(view.sample, main):
        step = "Look for Xid errors in `dmesg`; CUDA_LAUNCH_BLOCKING=1 shows which kernel hangs."
        return Cause("device", "stuck waiting for the GPU", step, restless=True)
    if any(frame.function in _TEARDOWN and not is_users(frame) for frame in frames):
        step = "It left the training loop early: look for an exception, a break or shorter data."
        return Cause("teardown", "shutting down", step)
    found = _in_loader(view) if _waits_for_loader(frames) else _wait_of(main, view.activity.wakeups)
    if any(frame.in_handler for frame in frames):
        step = "An exception is probably being handled on this rank alone: log it before clean-up."
        return found._replace(state=f"{found.state} in an exception handler", next_step=step)
    if found is _THREAD or found is _LOCK:
        # The main thread is only as stuck as the threads that it may be waiting for.
        others = [t for t in _threads(view) if not t.is_main and any(map(is_users, t.frames))]
        return found._replace(restless=any(thread.kernel_wait != "lock" for thread in others))
    return found


def _at_prompt(frames: Sequence[Frame]) -> bool:
    """A job that runs under a debugger has its frames at the bottom of every stack."""
    prompts = ("interaction", "_cmdloop", "do_wait_suspend", "_do_wait_suspend")
    return any(frame.function in prompts for frame in frames)


def _waits_for_loader(frames: Sequence[Frame]) -> bool:
    return any(
        frame.file.endswith("/utils/data/dataloader.py") and frame.function == "_get_data"
        for frame in frames
    )


def _wait_of(thread: Thread, wakeups: int = 0) -> Cause:
    if thread.kernel_wait == "sleep" and wakeups > 1:
        return _POLLING
    if thread.kernel_wait != "lock":
        return _BY_KERNEL_WAIT.get(thread.kernel_wait, _IDLE._replace(restless=True))
    library = [frame for frame in thread.frames[:3] if owner(frame.file) is Owner.STDLIB]
    if any(frame.file.endswith(("/queue.py", "/queues.py")) for frame in library):
        return _QUEUE
    return _THREAD if any(frame.function in ("join", "result") for frame in library) else _LOCK


def _in_loader(view: RankView) -> Cause:
    step = "Try num_workers=0 to confirm it; the `spawn` start method avoids inherited locks."
    stuck = _workers_in_user_code(view)
    if not stuck:
        return Cause("loader", "waiting for its data loader", step, restless=True)
    inner = _wait_of(stuck[0])
    state = f"waiting for a loader worker that is {inner.state}"
    return Cause("loader", state, step, inner.patience, inner.restless)


def _threads(view: RankView) -> tuple[Thread, ...]:
    stack = view.sample.stack
    return stack.threads if stack and view.main else ()


def _user_threads(view: RankView) -> list[Frame | None]:
    others = (thread for thread in _threads(view) if thread.confirmed and not thread.is_main)
    return [site for t in others if (site := site_of(t.frames)) and is_users(site)]


def _workers_in_user_code(view: RankView) -> list[Thread]:
    """An idle worker waits for its next task in library code, so one in the user's is stuck."""
    sample = view.sample
    stacks = (s for s in sample.stacks if s.is_worker and s.taken_at >= sample.still_since)
    threads = [thread for stack in stacks for thread in stack.threads if thread.confirmed]
    return [
        thread
        for thread in threads
        if any(is_users(frame) or frame.function == "fetch" for frame in thread.frames)
    ]


def _stuck_workers(view: RankView) -> list[Frame | None]:
    main = view.main
    waits = main and (_waits_for_loader(main.frames) or main.kernel_wait != "sleep")
    return [site_of(t.frames) for t in _workers_in_user_code(view)][:3] if waits else []


def work_text(view: RankView) -> str:
    """What a working rank is doing, to follow "is" or "are"."""
    doing = {"cpu": "computing", "io": "reading or writing", "child": "running a child process"}
    return doing.get(view.activity.work, "working")
