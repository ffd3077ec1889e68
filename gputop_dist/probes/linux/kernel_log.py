"""OOM kills and GPU Xid errors from the kernel's log, where it may be read."""

import os
import re
import time

from gputop_dist.errors import if_readable

_OOM_KILL = re.compile(rb"[Oo]ut of memory.*: Killed process (\d+) ")
_XID = re.compile(rb"NVRM: Xid \(PCI:([0-9a-fA-F:]+)(?:\.\d)?\): (\d+)")
# The text of Xid 154 (open-gpu-kernel-modules, src/nvidia/src/kernel/gpu/gpu.c)
_RECOVERY = re.compile(rb"GPU recovery action changed from .* to 0x([0-9a-f]{1,2}) ")
_MOST_RECORDS = 50_000


class KernelLog:
    def __init__(self, since: float, path: str = "/dev/kmsg") -> None:
        # The log's clock is the monotonic one.
        self._since = (since - time.time() + time.monotonic()) * 1e6
        self.oom_killed: set[int] = set()
        self.xids: dict[str, set[int]] = {}
        """By PCI address without its function, like `0000:3b:00`."""
        self.recovery_actions: dict[str, int] = {}
        self._fd: int | None = None
        with if_readable():
            self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def refresh(self) -> None:
        if self._fd is None:
            return
        for _ in range(_MOST_RECORDS):
            try:
                record = os.read(self._fd, 8192)
            except BrokenPipeError:
                continue  # Overrun: the next read resumes at the oldest record.
            except OSError:
                return
            if not record:
                return
            # A host that has been up for long has thousands, and nearly all are of other things.
            for line in record.splitlines() if b"Xid" in record or b"Killed" in record else ():
                self._take(line)

    def _take(self, line: bytes) -> None:
        head, _, text = line.partition(b";")
        fields = head.split(b",")
        if len(fields) < 3 or not fields[2].isdigit() or int(fields[2]) < self._since:
            return
        if killed := _OOM_KILL.search(text):
            self.oom_killed.add(int(killed[1]))
        elif xid := _XID.search(text):
            address = xid[1].decode().lower()
            self.xids.setdefault(address, set()).add(int(xid[2]))
            if action := _RECOVERY.search(text):
                self.recovery_actions[address] = int(action[1], 16)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None
