"""What the kernel knows of single threads: how much they run, and what they sleep in."""

import contextlib
import math
from collections.abc import Iterable
from typing import NamedTuple

from gputop_dist.model.stacks import KernelWait
from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory, words

_RUNNING = -2
_BRIEF_SECONDS = 0.06
_DESCRIPTOR_COUNTS = {"fd_sets": 0, "pollfds": 1}
"""Which argument says how many descriptors a call waits on."""
# glibc's condition variables sleep in FUTEX_WAIT_BITSET. Its locks, and OpenMP's, do not.
_FUTEX_COMMAND, _WAIT_BITSET = 0x7F, 9


class Runtime(NamedTuple):
    cpu_seconds: float
    timeslices: int


def runtime(pid: int, tid: int) -> Runtime | None:
    fields = procfs.read(f"/proc/{pid}/task/{tid}/schedstat").split()
    if len(fields) == 3 and fields[2] != b"0":
        return Runtime(int(fields[0]) / 1e9, int(fields[2]))
    # Some kernels keep no scheduler statistics.
    stat = procfs.stat(pid, tid)
    status = procfs.read_table(f"/proc/{pid}/task/{tid}/status")
    return stat and Runtime(stat.cpu_seconds, int(status.get("voluntary_ctxt_switches", 0)))


def io_bytes(pid: int, tid: int | None = None) -> int:
    """Bytes read and written. Without `tid`, by the whole process and the children it reaped."""
    fields = procfs.read(f"/proc/{pid}/task/{tid}/io" if tid else f"/proc/{pid}/io").split()
    # The last pair is storage traffic, which shows reads through a memory map too.
    return sum(int(fields[at]) for at in (1, 3, 9)) if len(fields) > 9 else 0


def registers(pid: int, tid: int) -> tuple[int, int] | None:
    """The stack pointer and the program counter of a thread that is not running."""
    fields = procfs.read(f"/proc/{pid}/task/{tid}/syscall").split()
    return (int(fields[-2], 16), int(fields[-1], 16)) if len(fields) >= 3 else None


def system_call(pid: int, tid: int) -> tuple[int, list[int]]:
    """Return the call's number and arguments. The number is negative if the thread is in none."""
    fields = procfs.read(f"/proc/{pid}/task/{tid}/syscall").split()
    if len(fields) < 7 or not fields[0].isdigit():
        return _RUNNING if fields == [b"running"] else -1, []
    return int(fields[0]), [int(field, 16) for field in fields[1:]]


def kernel_wait(
    memory: ProcessMemory, tid: int, stat: procfs.Stat | None, around_gil: Iterable[range] = ()
) -> KernelWait:
    """What a sleeping thread waits in, or nothing."""
    if stat is None or stat.state == "R":
        return ""
    if stat.state == "D":
        return "disk"
    number, arguments = system_call(memory.pid, tid)
    # A thread that sleeps must not pass for one that spins in a wait for its GPU.
    is_asleep = stat.state == "S" and number != _RUNNING
    kind = ARCHITECTURE.waits.get(number, "unknown" if is_asleep else "")
    if kind == "lock" and any(arguments[0] in addresses for addresses in around_gil):
        return "gil"
    # Before Python 3.11, time.sleep waits on no descriptors. So does pause on aarch64.
    count_at = _DESCRIPTOR_COUNTS.get(ARCHITECTURE.wait_subjects.get(number, ""))
    if count_at is not None and not arguments[count_at]:
        return "sleep"
    if kind == "select" or kind == "poll":
        at, unit = ARCHITECTURE.poll_timeouts[number]
        return "brief_poll" if _timeout(memory, arguments[at], unit) <= _BRIEF_SECONDS else "poll"
    return _descriptor_kind(memory.pid, arguments[0]) if kind == "descriptor" else kind


def awaits_condition(pid: int, tid: int, around_gil: Iterable[range]) -> bool:
    number, arguments = system_call(pid, tid)
    if ARCHITECTURE.waits.get(number) != "lock":
        return False
    address, command = arguments[0], arguments[1] & _FUTEX_COMMAND
    return command == _WAIT_BITSET and not any(address in near for near in around_gil)


def _timeout(memory: ProcessMemory, argument: int, unit: float) -> float:
    if not unit:
        return (argument & 0xFFFFFFFF) / 1e3  # -1, for none, reads as weeks.
    with contextlib.suppress(BadRead):
        seconds, fraction = words(memory, argument, 2)
        return seconds + fraction * unit
    return math.inf


def _descriptor_kind(pid: int, descriptor: int) -> KernelWait:
    target = procfs.link(f"/proc/{pid}/fd/{descriptor}")
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return "tty"
    if target.startswith("pipe:"):
        return "pipe"
    return "socket" if target.startswith("socket:") else "file"


def outer_ids(pid: int, candidates: Iterable[Iterable[int]]) -> list[int | None]:
    """For each thread, its id in our pid namespace, from those that it may have in its own."""
    outer = by_inner_id(pid)
    return [next(filter(None, map(outer.get, inner_ids)), None) for inner_ids in candidates]


def by_inner_id(pid: int) -> dict[int, int]:
    """From a thread's id in its own pid namespace to its id in ours."""
    tids = procfs.thread_ids(pid)
    if len(procfs.namespace_pids(pid)) == 1:
        return {tid: tid for tid in tids}
    return {procfs.namespace_pids(tid)[-1]: tid for tid in tids} | {tid: tid for tid in tids}
