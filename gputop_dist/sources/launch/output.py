"""A launched job writes to files, never to a pipe of ours, which would break if we died."""

import os
import select
import stat
import threading
from pathlib import Path

_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
_TAIL_BYTES = 1 << 18


def is_lasting(fd: int) -> bool:
    """Whether writing to `fd` can never fail for want of a reader or a terminal."""
    try:
        found = os.fstat(fd)
    except OSError:
        return False
    return stat.S_ISREG(found.st_mode) or os.path.samestat(found, os.stat(os.devnull))


class Relay:
    """Copies what is added to a log to one of our own streams."""

    def __init__(self, log: Path, destination: int) -> None:
        self._source = os.open(log, os.O_RDONLY)
        self._destination = destination
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="relay", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._finishing.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while True:
                last = self._finishing.is_set()
                while chunk := os.read(self._source, _CHUNK):
                    self._write(chunk)
                if last:
                    return
                self._finishing.wait(_POLL_SECONDS)
        except OSError:
            return  # Our reader has gone. The log keeps the rest.
        finally:
            os.close(self._source)

    def _write(self, chunk: bytes) -> None:
        while chunk:
            select.select([], [self._destination], [])
            try:
                chunk = chunk[os.write(self._destination, chunk) :]
            except BlockingIOError:
                continue


class LogTail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = -1
        self._lines: tuple[str, ...] = ()

    def lines(self) -> tuple[str, ...]:
        try:
            size = self._path.stat().st_size
            if size != self._size:
                with self._path.open("rb") as file:
                    start = file.seek(max(0, size - _TAIL_BYTES))
                    lines = file.read(_TAIL_BYTES).decode(errors="replace").rstrip("\n").split("\n")
                # A progress bar rewrites its line, so only what follows the last return counts.
                shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines[bool(start) :])
                self._size, self._lines = size, tuple(shown) if size else ()
        except OSError:
            pass
        return self._lines
