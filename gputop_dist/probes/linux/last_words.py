"""A dead rank's exception, from torchrun's error file or from its standard error."""

import json
import os

from gputop_dist.interpret.logs import exception_in
from gputop_dist.probes.linux.job_files import open_regular
from gputop_dist.probes.process import Process

_TAIL = 1 << 20
_LONGEST = 300


class LastWords:
    """Opened while the rank lives, because its descriptors and its root die with it."""

    def __init__(self, process: Process) -> None:
        self._error_file = process.environment.get("TORCHELASTIC_ERROR_FILE")
        self._log = open_regular(f"/proc/{process.pid}/fd/2")
        self._log_start = os.fstat(self._log.fileno()).st_size if self._log else 0
        try:
            self._root: int | None = os.open(f"/proc/{process.pid}/root", os.O_PATH)
        except OSError:
            self._root = None

    def exception(self, rank: int, spawn_index: int | None, or_unmarked: bool) -> str | None:
        text = self._from_error_file()
        text = text or exception_in(self._log_tail(), rank, spawn_index, or_unmarked)
        return text.strip().partition("\n")[0][:_LONGEST] if text else None

    def _from_error_file(self) -> str | None:
        if not self._error_file or self._root is None:
            return None
        file = open_regular(f"/proc/self/fd/{self._root}/{self._error_file}")
        if file is None:
            return None
        with file:
            try:
                return str(json.loads(file.read(_TAIL))["message"]["message"])
            except (OSError, ValueError, KeyError, TypeError):
                return None

    def _log_tail(self) -> str:
        if self._log is None:
            return ""
        try:
            start = max(self._log_start, os.fstat(self._log.fileno()).st_size - _TAIL)
            return os.pread(self._log.fileno(), _TAIL, start).decode(errors="replace")
        except OSError:
            return ""

    def close(self) -> None:
        if self._log:
            self._log.close()
        if self._root is not None:
            os.close(self._root)
        self._log = self._root = None
