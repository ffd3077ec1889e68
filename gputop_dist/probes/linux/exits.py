"""Catches the moment and the status of each exit, also of processes that are not our children."""

import contextlib
import fcntl
import os
import select
import struct
import threading
import time

from gputop_dist.model.snapshot import Exit
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.process import Process

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_POLL_SECONDS = 0.2


class ExitWatcher:
    """torchrun reaps a dead rank and ends the others within 0.1 s, far less than one sample."""

    def __init__(self) -> None:
        self._watched: dict[Process, int | None] = {}
        self._exits: dict[Process, Exit] = {}
        self._changed = threading.Condition()
        self._epoll = select.epoll()
        self._closed = False
        threading.Thread(target=self._run, name="exits", daemon=True).start()

    def watch(self, process: Process) -> None:
        with self._changed:
            if process in self._watched or process in self._exits:
                return
            try:
                pidfd = os.pidfd_open(process.pid)
            except (OSError, AttributeError):
                # Before Linux 5.3, or under a seccomp filter.
                self._watched[process] = None
                return
            if process.stat() is None:
                os.close(pidfd)
                self._exits[process] = Exit(time.time(), None)
                return
            self._watched[process] = pidfd
            self._epoll.register(pidfd, select.EPOLLIN | select.EPOLLONESHOT)

    def forget(self, process: Process) -> None:
        with self._changed:
            self._exits.pop(process, None)
            if (pidfd := self._watched.pop(process, None)) is not None:
                os.close(pidfd)

    def exit_of(self, process: Process) -> Exit | None:
        return self._exits.get(process)

    def wait_for(self, processes: list[Process], seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: all(p in self._exits for p in processes), seconds)

    def close(self) -> None:
        self._closed = True
        for process in list(self._watched):
            self.forget(process)

    def _run(self) -> None:
        with self._epoll:
            while not self._closed:
                ready = [pidfd for pidfd, _ in self._epoll.poll(_POLL_SECONDS)]
                with self._changed:
                    by_pidfd = {pidfd: process for process, pidfd in self._watched.items()}
                    ended = [by_pidfd[pidfd] for pidfd in ready if pidfd in by_pidfd]
                    ended += [
                        p for p, fd in self._watched.items() if fd is None and not p.is_alive()
                    ]
                    for process in ended:
                        self._record(process)
                    self._changed.notify_all()

    def _record(self, process: Process) -> None:
        now = time.time()
        pidfd = self._watched.pop(process)
        stat = process.stat()
        # The kernel shows 0 for a zombie that we may not inspect.
        status = stat.wait_status if stat and stat.state == "Z" and not process.denied else None
        if pidfd is not None:
            status = _reaped_status(pidfd) if status is None else status
            os.close(pidfd)
        code = None if status is None else os.waitstatus_to_exitcode(status)
        others = (procfs.stat(other.pid) for other in self._watched)
        alone = not any(other is None or other.exiting for other in others)
        self._exits[process] = Exit(now, code, alone=alone)


def _reaped_status(pidfd: int) -> int | None:
    """Linux 6.15 and later keep the status for the holders of a pidfd."""
    info = bytearray(struct.pack("<Q56x", _PIDFD_INFO_EXIT))
    with contextlib.suppress(OSError):
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
        mask, status = struct.unpack("<Q52xi", info)
        return int(status) if mask & _PIDFD_INFO_EXIT else None
    return None
