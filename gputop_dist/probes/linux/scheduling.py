"""How the kernel schedules our own threads."""

import ctypes
import os
import struct

from gputop_dist.probes.architecture import ARCHITECTURE

_KEEP_POLICY = 0x08
_SHORTEST_SLICE_NANOSECONDS = 100_000


def wake_on_time() -> None:
    """From Linux 6.12 a thread with a short slice runs as it wakes, and gets no more CPU for that.

    Older kernels ignore the request, and a sandbox may refuse it.
    """
    # Python has no binding for sched_setattr, and nor has glibc before 2.41.
    if number := ARCHITECTURE.sched_setattr:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        fields = 48, os.SCHED_OTHER, _KEEP_POLICY, nice, 0, _SHORTEST_SLICE_NANOSECONDS, 0, 0
        ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)
