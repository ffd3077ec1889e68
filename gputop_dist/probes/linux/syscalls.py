"""Calls that `os` lacks in a Python built for an old C library, as conda's are.

A node runs this text before it has any other module of ours, so it imports none.
"""

import ctypes
import os
from typing import BinaryIO

_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434  # on every architecture
_libc = ctypes.CDLL(None, use_errno=True)


def memory_file() -> BinaryIO:
    """One with no name, which needs no writable folder and no room on a disk."""
    create = getattr(_libc, "memfd_create", None)
    if create and (fd := create(b"gputop-dist", _MFD_CLOEXEC)) >= 0:
        return open(fd, "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def pidfd_open(pid: int, flags: int = 0) -> int:
    arguments = map(ctypes.c_long, (_PIDFD_OPEN, pid, flags))
    fd = int(_libc.syscall(*arguments))
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
