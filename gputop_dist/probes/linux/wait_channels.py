"""What a thread sleeps in, by the kernel function that `wchan` names. Yama does not guard that."""

from gputop_dist.model.stacks import KernelWait
from gputop_dist.probes.linux import procfs

# Which function is named depends on the kernel's release and on what its compiler inlined, so each
# is known by a part of its name. The first that fits counts.
_WAITS: dict[bytes, KernelWait] = {
    b"futex": "lock",
    **dict.fromkeys((b"nanosleep", b"nsleep", b"pause"), "sleep"),
    **dict.fromkeys((b"poll", b"select"), "poll"),
    b"pipe": "pipe",
    b"tty": "tty",
    **dict.fromkeys((b"do_wait", b"wait4"), "child"),
    **dict.fromkeys((b"flock", b"locks_", b"setlk"), "file_lock"),
    **dict.fromkeys((b"sk_", b"skb_", b"sock_", b"unix_", b"inet_", b"tcp_"), "socket"),
    **dict.fromkeys((b"fifo", b"wait_for_partner", b"nfs", b"rpc_", b"request_wait"), "file"),
}


def wait_of(pid: int, tid: int) -> KernelWait:
    """Return nothing for a thread that runs. Terminals and TCP share `wait_woken`: `unknown`."""
    stat = procfs.stat(pid, tid)
    if stat is None or stat.state not in "SD":
        return ""
    if stat.state == "D":
        return "disk"
    function = procfs.read(f"/proc/{pid}/task/{tid}/wchan")
    return next((wait for part, wait in _WAITS.items() if part in function), "unknown")
