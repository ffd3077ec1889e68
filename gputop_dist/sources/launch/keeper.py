"""Empties a job's output pipe into a log, and towards the monitor, whatever becomes of either.

It is a program of its own, which outlives the monitor and needs the standard library only.
Its input is the pipe, and its output a socket that the monitor shuts when the command has ended.
"""

import contextlib
import errno
import fcntl
import os
import select
import socket
import sys
import termios
import threading
from collections.abc import Callable

_PIPE, _MONITOR = 0, 1
_CHUNK = 1 << 16
_LARGEST_BACKLOG = 32 << 20
_READERS_PATIENCE = 0.5
_DISKS_PATIENCE = 5.0
_SMALLEST_LOG = 1 << 16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def gap(count: int, why: str) -> bytes:
    return f"\n[gputop-dist: {count:,} bytes of output were dropped here: {why}]\n".encode()


class Log:
    """Keeps the first and the latest output, in one file that readers can hold open."""

    def __init__(self, fd: int, largest: int) -> None:
        self._fd = fd
        self._largest = self._limit = largest
        self._size = self._received = os.fstat(fd).st_size
        self._head = largest
        self._check_room_at = 0
        self.unwritten = 0
        """Bytes since the last that the disk took."""
        self.failure = ""

    def write(self, data: bytes) -> None:
        try:
            self._append(gap(self.unwritten, self.failure) + data if self.unwritten else data)
            self.unwritten = 0
        except OSError as error:
            self.unwritten, self.failure = self.unwritten + len(data), str(error.strerror)
        self._received += len(data)

    def _append(self, data: bytes) -> None:
        if self._received >= self._check_room_at:
            self._check_room()
        if self._size + len(data) > self._limit:
            is_capped = self._limit == self._largest
            self._drop_middle("the log is at its limit" if is_capped else "the disk is nearly full")
        try:
            self._put(data)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            self._drop_middle(str(error.strerror))
            self._put(data)

    def _check_room(self) -> None:
        """The job may need this disk too, so take at most half of what is left."""
        disk = os.fstatvfs(self._fd)
        if disk.f_blocks:
            self._limit = min(self._largest, (self._size + disk.f_bavail * disk.f_frsize) // 2)
        self._check_room_at = self._received + self._limit // 8

    def _drop_middle(self, why: str) -> None:
        if self._size < _SMALLEST_LOG:
            return
        tail = os.pread(self._fd, self._size // 4, self._size - self._size // 4)
        self._size = self._head = min(self._head, len(tail))
        os.ftruncate(self._fd, self._size)
        self._put(gap(self._received - self.unwritten - self._head - len(tail), why) + tail)

    def _put(self, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self._fd, data[done:], self._size + done)
        self._size += done


class Backlog:
    """Holds output for a destination that may stall, and drops the oldest when it is full."""

    def __init__(self, write: Callable[[bytes], object], who: str, patience: float = 0.0) -> None:
        """Once full, it waits `patience` seconds for room, so a slow reader loses nothing."""
        self._write = write
        self._who = who
        self._patience = patience
        self._held = bytearray()
        self._dropped = 0
        self._is_writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def put(self, data: bytes) -> None:
        with self._changed:
            self._held += data
            if not self._dropped:
                self._changed.wait_for(lambda: len(self._held) <= _LARGEST_BACKLOG, self._patience)
            excess = max(0, len(self._held) - _LARGEST_BACKLOG)
            del self._held[:excess]
            self._dropped += excess
            self._changed.notify_all()

    def flush(self, seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._held or self._is_writing), seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._held)
                data = bytes(self._held[:_CHUNK])
                del self._held[:_CHUNK]
                if self._dropped:
                    data = gap(self._dropped, f"{self._who} did not keep up") + data
                self._dropped, self._is_writing = 0, True
                self._changed.notify_all()
            with contextlib.suppress(OSError):
                self._write(data)


class Keeper:
    def __init__(self, log: Log, complaints: int, passes_on: bool) -> None:
        self._log = log
        self._complaints = complaints
        self._monitor = socket.socket(fileno=_MONITOR)
        self._to_log = Backlog(log.write, "the disk")
        self._to_monitor = None
        if passes_on:
            self._to_monitor = Backlog(self._monitor.sendall, "its reader", _READERS_PATIENCE)

    def run(self) -> None:
        watched, parting = [_PIPE, _MONITOR], None
        while True:
            if _MONITOR in select.select(watched, [], [])[0]:
                watched.remove(_MONITOR)
                unread = fcntl.ioctl(_PIPE, termios.FIONREAD, bytes(4))
                self._take(int.from_bytes(unread, sys.byteorder))
                parting = self._part()
            elif not self._take(_CHUNK):
                break
        (parting or self._part()).join()
        self._to_log.flush(_DISKS_PATIENCE)

    def _take(self, most: int) -> bool:
        data = os.read(_PIPE, most)
        for backlog in filter(None, (self._to_log, self._to_monitor)):
            backlog.put(data)
        return bool(data)

    def _part(self) -> threading.Thread:
        """Lets the monitor exit once it has all so far. The command's orphans may still write."""
        backlog, self._to_monitor = self._to_monitor, None

        def finish() -> None:
            self._to_log.flush(_DISKS_PATIENCE)
            if backlog:
                backlog.flush(None)
            if self._log.unwritten:
                lack = f"lacks the last {self._log.unwritten:,} bytes: {self._log.failure}"
                with contextlib.suppress(OSError):
                    os.write(self._complaints, lack.encode())
            with contextlib.suppress(OSError):
                self._monitor.shutdown(socket.SHUT_WR)

        thread = threading.Thread(target=finish)
        thread.start()
        return thread


if __name__ == "__main__":
    _log, _largest, _complaints, _passes_on = map(int, sys.argv[1:5])
    Keeper(Log(_log, _largest), _complaints, bool(_passes_on)).run()
