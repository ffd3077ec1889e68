"""Writes a recording from a thread of its own, so that a slow or full disk stops nothing else."""

import contextlib
import os
import queue
import threading
import time
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from gputop_dist import __version__
from gputop_dist.errors import UserError
from gputop_dist.model.encoding import encoded
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.linux.procfs import boot_id
from gputop_dist.sources.recording import records
from gputop_dist.sources.recording.allowance import Allowance
from gputop_dist.sources.recording.encoding import UNFIT, SampleEncoder
from gputop_dist.sources.recording.format.schema import FORMAT

LARGEST_FILE = 256 << 20
_SAMPLES_A_KEY = 300
_LONGEST_QUEUE = 120
_CLOSING_SECONDS = 5.0
_SYNC_SECONDS = 0.5

Need = Literal["history", "calls", "progress"]
"""What a replay needs of the collectives: all to explain a fault, runs of them to time their waits,
or only how far they have come."""


class Recorder:
    def __init__(self, path: Path, hang_after: float | None, largest: int = LARGEST_FILE) -> None:
        self.path = path
        self._stopped: Unavailable | None = None
        self._loss: Unavailable | None = None
        self._largest = largest
        about = records.About(__version__, hang_after, os.uname().nodename, boot_id())
        self._opening = records.SIGNATURE.pack(records.MAGIC, FORMAT) + records.pack(
            records.ABOUT, time.time(), encoded(msgspec.msgpack.encode, about)
        )
        try:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            raise UserError(f"{path} exists already", "remove it, or give another name") from None
        except OSError as error:
            problem = f"{path} cannot be made: {error.strerror}"
            raise UserError(problem, "record to another place") from None
        self._encoder, self._count = SampleEncoder(), 0
        self._size = 0
        self._keys: list[int] = []
        self._queue: queue.SimpleQueue[tuple[Snapshot, Need] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> Unavailable | None:
        return self._stopped or self._loss

    def add(self, snapshot: Snapshot, need: Need) -> None:
        if self._queue.qsize() > _LONGEST_QUEUE:
            self._stop("the disk does not keep up")
        if self._stopped is None:
            self._queue.put((snapshot, need))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(_CLOSING_SECONDS)
        if not self._keys and not self._thread.is_alive():
            self.path.unlink(missing_ok=True)  # The job never started.

    def _stop(self, why: str | None) -> None:
        remedy = "what was written so far still opens; free some space, or record elsewhere"
        reason = f"the recording to {self.path} has stopped: {why}"
        self._stopped = self._stopped or Unavailable("recording", reason, remedy)

    def _run(self) -> None:
        try:
            self._append(self._opening)
            _sync_folder(self.path)
            self._write_samples()
            if self._stopped is None:
                self._append(records.pack(records.END, time.time(), b""))
            os.fdatasync(self._fd)
        except OSError as error:
            self._stop(error.strerror)
        except MemoryError:
            self._stop("the monitor is short of memory")
        finally:
            os.close(self._fd)

    def _write_samples(self) -> None:
        synced_at, allowance = 0.0, Allowance()
        while item := self._queue.get():
            snapshot, need = item
            whole = need == "history"
            if need == "progress" and allowance.is_spent:
                snapshot = replace(snapshot, is_thinned=True)
            size = self._write(snapshot, whole)
            if not whole:
                allowance.spend(size, snapshot.time, len(snapshot.ranks))
            if time.monotonic() - synced_at > _SYNC_SECONDS or whole:
                os.fdatasync(self._fd)
                synced_at = time.monotonic()

    def _write(self, snapshot: Snapshot, whole: bool) -> int:
        """Returns how many bytes that took."""
        largest = self._largest_now()
        is_long = self._count and self._size - self._keys[-1] > largest / 8
        if self._count == _SAMPLES_A_KEY or is_long:
            self._encoder, self._count = SampleEncoder(), 0
        payload = self._encode(snapshot, whole)
        if payload is None:
            return 0
        if self._count == 0:
            if self._keys and self._size >= largest * 3 / 4:
                self._drop_oldest()
            self._keys.append(self._size)
        packed = records.pack(records.DELTA if self._count else records.KEY, snapshot.time, payload)
        self._append(packed)
        self._count += 1
        return len(packed)

    def _encode(self, snapshot: Snapshot, whole: bool) -> bytes | None:
        """After a value that does not fit, a new stream begins without it."""
        with contextlib.suppress(*UNFIT):
            return self._encoder.encode(snapshot, whole)
        self._encoder, self._count = SampleEncoder(snapshot), 0
        try:
            return self._encoder.encode(snapshot, whole)
        except UNFIT as error:
            self._encoder = SampleEncoder()
            reason = f"a sample could not be recorded to {self.path} ({error})"
            self._loss = Unavailable("recording", reason, "the recording goes on without it")
            return None

    def _largest_now(self) -> int:
        """The job may need this disk too, so take at most half of what is left."""
        disk = os.fstatvfs(self._fd)
        half = (self._size + disk.f_bavail * disk.f_frsize) // 2
        return min(self._largest, half) if disk.f_blocks else self._largest

    def _append(self, data: bytes) -> None:
        self._size += _write_all(self._fd, data)

    def _drop_oldest(self) -> None:
        """Keeps the newer half. The old file stays whole until the new one has taken its place."""
        start = next((key for key in self._keys if key >= self._size / 2), self._keys[-1])
        spare = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        fd = os.open(spare, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            _write_all(fd, self._opening)
            for offset in range(start, self._size, 1 << 20):
                _write_all(fd, os.pread(self._fd, 1 << 20, offset))
            os.fdatasync(fd)
            spare.replace(self.path)
        except OSError:
            os.close(fd)
            spare.unlink(missing_ok=True)
            raise
        os.close(self._fd)
        _sync_folder(self.path)
        shift = start - len(self._opening)
        self._fd, self._size = fd, self._size - shift
        self._keys = [key - shift for key in self._keys if key >= start]


def _write_all(fd: int, data: bytes) -> int:
    written = 0
    while written < len(data):
        written += os.write(fd, data[written:])
    return written


def _sync_folder(path: Path) -> None:
    """Without this a power cut can lose the file's name, and so all of it."""
    with contextlib.suppress(OSError):
        fd = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
