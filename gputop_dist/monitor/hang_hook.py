"""Runs the user's command once for each hang."""

import subprocess
import tempfile
import threading

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View
from gputop_dist.monitor.outputs import Output
from gputop_dist.report.json_report import json_line

_LONGEST_WAIT = 60.0


class HangHook(Output):
    def __init__(self, command: str, quiet: bool) -> None:
        """`quiet` discards its output, which would otherwise go to our standard error."""
        self._command = command
        self._output = subprocess.DEVNULL if quiet else 2
        self._armed = True
        self._running: list[threading.Thread] = []

    def observe(self, view: View) -> None:
        verdict = view.verdict
        if verdict.status in ("healthy", "starting", "failed") or verdict.kind == "busy":
            self._armed = True
        elif verdict.status == "hung" and self._armed:
            self._armed = False
            thread = threading.Thread(target=self._run, args=(json_line(view),), daemon=True)
            self._running = [*filter(threading.Thread.is_alive, self._running), thread]
            thread.start()

    def close(self) -> None:
        for thread in self._running:
            thread.join(_LONGEST_WAIT)

    def _run(self, report: bytes) -> None:
        try:
            # A file, so that the command gets the whole report even if we exit first.
            with tempfile.TemporaryFile() as file:
                file.write(report)
                file.seek(0)
                status = subprocess.call(
                    self._command, shell=True, stdin=file, stdout=self._output, stderr=self._output
                )
            self.problem = _failure(f"exited with status {status}") if status else None
        except OSError as error:
            self.problem = _failure(f"could not be run: {error.strerror}")


def _failure(how: str) -> Unavailable:
    return Unavailable("on-hang", f"the --on-hang command {how}", "try it by hand")
