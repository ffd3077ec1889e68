"""Runs the user's command once for each hang."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View
from gputop_dist.monitor.outputs import Output
from gputop_dist.report.json_report import json_line

_SILENT_WAIT = 1.0
_LONGEST_WAIT = 60.0


class HangHook(Output):
    def __init__(
        self, command: str, quiet: bool, say: Callable[[str], None], is_hurried: Callable[[], bool]
    ) -> None:
        """`quiet` discards its output, which would otherwise go to our standard error."""
        self._command = command
        self._output = subprocess.DEVNULL if quiet else 2
        self._say = say
        self._is_hurried = is_hurried
        self._armed = True
        self._running: list[subprocess.Popen[bytes]] = []

    def observe(self, view: View) -> None:
        verdict = view.verdict
        self._reap()
        if verdict.status in ("healthy", "starting", "failed") or verdict.kind == "busy":
            self._armed = True
        elif verdict.status == "hung" and self._armed:
            self._armed = False
            self._start(json_line(view))

    def close(self) -> None:
        """It is the user's command, and may be saving the job, so it is never cut short."""
        with contextlib.suppress(KeyboardInterrupt):
            self._wait(_SILENT_WAIT)
            if self._running and not self._is_hurried():
                waiting = f"waiting up to {_LONGEST_WAIT:.0f} s for the --on-hang command"
                self._say(f"{waiting}; Ctrl-C leaves it running")
                self._wait(_LONGEST_WAIT)
        for process in self._running:
            self._say(f"the --on-hang command goes on, as process {process.pid}")

    def _start(self, report: bytes) -> None:
        try:
            # A file, so that the command gets the whole report even if we exit first.
            with open(os.memfd_create("report"), "w+b") as file:
                file.write(report)
                file.seek(0)
                # In our session, Ctrl-Z would stop a debugger of its own while that holds a rank.
                process = subprocess.Popen(
                    self._command, shell=True, start_new_session=True,
                    stdin=file, stdout=self._output, stderr=self._output,
                )  # fmt: skip
            self._running.append(process)
        except OSError as error:
            self.problem = _failure(f"could not be run: {error.strerror}")

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self._running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
        self._reap()

    def _reap(self) -> None:
        for process in [process for process in self._running if process.poll() is not None]:
            status = process.returncode
            self.problem = _failure(f"exited with status {status}") if status else None
            self._running.remove(process)


def _failure(how: str) -> Unavailable:
    return Unavailable("on-hang", f"the --on-hang command {how}", "try it by hand")
