"""The files in which a rank may say why it ended. Their text is not masked yet."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection
from functools import cache
from typing import BinaryIO

from gputop_dist.errors import if_readable
from gputop_dist.probes.linux import procfs, ray_logs
from gputop_dist.probes.linux.job_files import open_regular
from gputop_dist.probes.process import Process

_TAIL = 1 << 20

ReadersOf = Callable[[str], list[int]]


class RankLogs:
    """Opened while the rank lives, because its descriptors and its root die with it."""

    def __init__(self, process: Process, readers_of: ReadersOf) -> None:
        self._error_file = process.environment.get("TORCHELASTIC_ERROR_FILE")
        stream = f"/proc/{process.pid}/fd/2"
        self._log = open_regular(stream) or _log_behind(procfs.link(stream), readers_of)
        self._output = f"/proc/{process.pid}/fd/1"
        self._log_start = os.fstat(self._log.fileno()).st_size if self._log else 0
        ray_log = ray_logs.worker_log(process.pid) if process.is_ray_worker else None
        self._ray_log = open_regular(ray_log) if ray_log else None
        self._root: int | None = None
        with if_readable():
            self._root = os.open(f"/proc/{process.pid}/root", os.O_PATH)

    def log(self) -> str:
        """Return the end of what has been written to its standard error since we came."""
        return _tail(self._log, self._log_start)

    def written_at(self) -> float | None:
        """A script's own lines may go to another file, so the later of the two counts."""
        times = []
        for source in (self._log.fileno() if self._log else None, self._output):
            with if_readable():
                if source is not None and stat.S_ISREG((found := os.stat(source)).st_mode):
                    times += [found.st_mtime] if found.st_size else []
        return max(times, default=None)

    def ray_log(self) -> str:
        return _tail(self._ray_log, 0)

    def error_record(self) -> tuple[str, str] | None:
        """Return the message and the traceback that torchrun's `@record` wrote."""
        import json

        malformed = ValueError, LookupError, TypeError, AttributeError, RecursionError
        with contextlib.suppress(*malformed):
            record = json.loads(self._read(self._error_file))["message"]
            traceback = record.get("extraInfo", {}).get("py_callstack", "")
            return str(record["message"]), str(traceback)
        return None

    def spawn_record(self, error_file: str | None) -> tuple[str, str] | None:
        """Return the same from `spawn`, where every rank writes one, and the parent prints one."""
        import pickletools

        # Loading a pickle can run code, so its instructions are only listed.
        with contextlib.suppress(ValueError):
            for _, argument, _ in pickletools.genops(self._read(error_file)):
                if isinstance(argument, str):
                    return argument.strip().rpartition("\n")[2], argument
        return None

    def _read(self, path: str | None) -> bytes:
        """Return the start of a file, by the path that the rank knew it by."""
        if not path or self._root is None:
            return b""
        if file := open_regular(f"/proc/self/fd/{self._root}/{path}"):
            with file, if_readable():
                return file.read(_TAIL)
        return b""

    def close(self) -> None:
        for log in filter(None, (self._log, self._ray_log)):
            log.close()
        if self._root is not None:
            os.close(self._root)
        self._log = self._ray_log = self._root = None


def _tail(log: BinaryIO | None, start: int) -> str:
    if log is None:
        return ""
    with if_readable():
        size = os.fstat(log.fileno()).st_size
        # A log that has shrunk was truncated, or lost its middle.
        start = max(start if size >= start else 0, size - _TAIL)
        return os.pread(log.fileno(), _TAIL, start).decode(errors="replace")
    return ""


def pipe_readers(pids: Collection[int]) -> ReadersOf:
    """Ranks usually share one pipe, and a host has thousands of processes to look through."""
    return cache(lambda pipe: [pid for pid in pids if procfs.link(f"/proc/{pid}/fd/0") == pipe])


def _log_behind(pipe: str, readers_of: ReadersOf) -> BinaryIO | None:
    """The file that the pipe's reader writes, as `tee` and the keeper of `run` do."""
    if not pipe.startswith("pipe:"):
        return None
    for pid in readers_of(pipe):
        # Standard error is the reader's own, and standard output may be shared with others.
        for fd in sorted(procfs.numbers_in(f"/proc/{pid}/fd"), key=lambda fd: fd == 1):
            flags = int(procfs.read_table(f"/proc/{pid}/fdinfo/{fd}").get("flags", "0"), 8)
            writes = fd != 2 and flags & os.O_ACCMODE != os.O_RDONLY
            if writes and (log := open_regular(f"/proc/{pid}/fd/{fd}")):
                return log
    return None
