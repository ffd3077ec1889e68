"""Which CPU time and I/O count as a rank's own, and how much of them is work."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.interpret.look import Look
from gputop_dist.interpret.tables import frames as known
from gputop_dist.model.work import Child, WorkKind

# These are above what polling and logging take, and below what real work gets on a crowded host.
BUSY_CPU_SHARE = 0.08
BUSY_BYTES_A_SECOND = 32 << 10
_BUSY_WAKEUPS_A_SECOND = 20


class OwnEffort(NamedTuple):
    """What the training thread did between two looks, with all that it is seen to wait for."""

    seconds: float
    cpu: float
    io_bytes: int
    wakeups: int
    child_cpu: float
    busiest_child: Child | None


def own_effort(look: Look) -> OwnEffort | None:
    whole, trainer, threads = look.sample.effort, look.trainer, look.threads
    if whole is None:
        return None
    cpu, io_bytes, wakeups = whole.cpu, whole.io_bytes, whole.wakeups
    if trainer and trainer.facts:
        tids = {thread.tid for thread in threads}
        own = [part for part in whole.others if part.tid in tids]
        cpu, io_bytes = sum(part.cpu for part in own), sum(part.io_bytes for part in own)
        if any(thread.is_main for thread in threads):
            cpu += max(0.0, whole.cpu - sum(part.cpu for part in whole.others))
            io_bytes += max(0, whole.io_bytes - sum(part.io_bytes for part in whole.others))
        if not trainer.is_main:
            wakeups = sum(part.wakeups for part in own if part.tid == trainer.tid)
    elif look.sample.stack:
        # py-spy does not show which threads the training thread waits for, so all of them count.
        threads = look.sample.stack.threads
    awaited = {child.pid: child for thread in threads for child in thread.children}
    children = [part for part in whole.children if part.pid in awaited]
    busiest = max(children, key=lambda part: part.cpu, default=None)
    return OwnEffort(
        whole.seconds, cpu, io_bytes + sum(part.io_bytes for part in children), wakeups,
        sum(part.cpu for part in children), awaited[busiest.pid] if busiest else None,
    )  # fmt: skip


def work_in(efforts: Sequence[OwnEffort], look: Look) -> WorkKind | None:
    seconds, trainer = sum(effort.seconds for effort in efforts), look.trainer
    if seconds <= 0:
        return None
    if sum(effort.io_bytes for effort in efforts) >= BUSY_BYTES_A_SECOND * seconds:
        return "io"
    if sum(effort.cpu for effort in efforts) >= BUSY_CPU_SHARE * seconds and not look.spins:
        return "cpu"
    if sum(effort.child_cpu for effort in efforts) >= BUSY_CPU_SHARE * seconds:
        return "child"
    if trainer is None or trainer.kernel_wait not in ("socket", "poll") or look.spins:
        return None
    # The kernel does not count what recv and send move, so a download shows only as wakeups.
    has_traffic = sum(effort.wakeups for effort in efforts) >= _BUSY_WAKEUPS_A_SECOND * seconds
    # Ray's loop wakes a hundred times a second, to look for signals.
    return "io" if has_traffic and not known.RAY_TASK_LOOP.is_among(trainer.frames[:1]) else None
