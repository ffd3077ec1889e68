"""Opting a process out of Yama's ptrace restriction.

This runs inside the user's job, so it needs the standard library only and parses on Python 3.7.
"""

from __future__ import annotations

import os
import sys

_PR_SET_PTRACER = 0x59616D61
_ANY_PROCESS = -1


def allow_attach() -> bool:
    """Let the user's other processes read this one and its forked workers, despite Yama scope 1.

    It permits what Linux permits without Yama: any process of the same user may read, write and
    debug this one. Other users gain nothing. Returns False where the kernel has no Yama.
    """
    return allow_reader(_ANY_PROCESS)


def allow_reader(pid: int) -> bool:
    """Let `pid` and its descendants read this process and the children that it forks."""
    if sys.platform != "linux":
        return False
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int] + [ctypes.c_long] * 4

    def permit() -> bool:
        return bool(prctl(_PR_SET_PTRACER, pid, 0, 0, 0) == 0)

    # The permission is not inherited.
    os.register_at_fork(after_in_child=permit)
    return permit()
