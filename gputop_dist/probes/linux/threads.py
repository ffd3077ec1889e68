"""What the kernel knows of single threads: how much they run, and what they sleep in."""

import os
from typing import Literal, NamedTuple

from gputop_dist.model.stacks import KernelWait
from gputop_dist.probes.linux import procfs

_X86_64_SYSCALLS: dict[int, KernelWait | Literal["descriptor", "select"]] = {
    **dict.fromkeys((0, 1, 17, 18, 19, 20), "descriptor"),
    **dict.fromkeys((42, 43, 44, 45, 46, 47, 288), "socket"),
    **dict.fromkeys((7, 232, 271, 281, 441), "poll"),
    **dict.fromkeys((23, 270), "select"),
    **dict.fromkeys((34, 35, 230), "sleep"),
    **dict.fromkeys((61, 247), "child"),
    **dict.fromkeys((72, 73), "file_lock"),
    **dict.fromkeys((2, 257), "file"),
    202: "lock",
}
_SYSCALLS = _X86_64_SYSCALLS if os.uname().machine == "x86_64" else {}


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


def kernel_wait(pid: int, tid: int, stat: procfs.Stat | None) -> KernelWait:
    """What a sleeping thread waits in, or nothing."""
    if stat is None or stat.state == "R":
        return ""
    if stat.state == "D":
        return "disk"
    fields = procfs.read(f"/proc/{pid}/task/{tid}/syscall").split()
    if len(fields) < 4 or not fields[0].isdigit():
        return ""
    kind, first_argument = _SYSCALLS.get(int(fields[0]), ""), int(fields[1], 16)
    if kind == "select":
        # Before 3.11, time.sleep is a select on no descriptors.
        return "poll" if first_argument else "sleep"
    return _descriptor_kind(pid, first_argument) if kind == "descriptor" else kind


def _descriptor_kind(pid: int, descriptor: int) -> KernelWait:
    target = procfs.link(f"/proc/{pid}/fd/{descriptor}")
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return "tty"
    if target.startswith("pipe:"):
        return "pipe"
    return "socket" if target.startswith("socket:") else "file"


def by_inner_id(pid: int) -> dict[int, int]:
    """From a thread's id in its own pid namespace to its id in ours."""
    tids = procfs.thread_ids(pid)
    if len(procfs.namespace_pids(pid)) == 1:
        return {tid: tid for tid in tids}
    return {procfs.namespace_pids(tid)[-1]: tid for tid in tids} | {tid: tid for tid in tids}
