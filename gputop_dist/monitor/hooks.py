"""Runs the user's commands, with the report on their input."""

import contextlib
import subprocess
import time

from gputop_dist.model.alert import Alert
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View
from gputop_dist.monitor.alerts import AlertOutput
from gputop_dist.monitor.outputs import Farewell, Output
from gputop_dist.probes.linux.syscalls import memory_file
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.json_report import alert_line, json_line

_SILENT_WAIT = 1.0
_LONGEST_WAIT = 60.0


class Command:
    def __init__(self, option: str, text: str, quiet: bool, farewell: Farewell) -> None:
        """`quiet` discards its output, which would otherwise go to our standard error."""
        self._option, self._text = option, text
        self._output = subprocess.DEVNULL if quiet else 2
        self._farewell = farewell
        self._running: list[subprocess.Popen[bytes]] = []
        self._problem: Unavailable | None = None

    def start(self, report: bytes) -> None:
        try:
            # A file, so that the command gets the whole report even if we exit first.
            with memory_file() as file:
                file.write(report)
                file.seek(0)
                # In our session, Ctrl-Z would stop a debugger of its own while that holds a rank.
                process = subprocess.Popen(
                    self._text, shell=True, start_new_session=True,
                    stdin=file, stdout=self._output, stderr=self._output,
                )  # fmt: skip
            self._running.append(process)
        except OSError as error:
            self._problem = self._failure(f"could not be run: {error.strerror}")

    def poll(self) -> Unavailable | None:
        """How the last one to end has failed."""
        for process in [process for process in self._running if process.poll() is not None]:
            status = process.returncode
            self._problem = self._failure(f"exited with status {status}") if status else None
            self._running.remove(process)
        return self._problem

    def close(self, shown: Unavailable | None) -> None:
        """It is the user's command, and may be saving the job, so it is never cut short."""
        say = self._farewell.say
        with contextlib.suppress(KeyboardInterrupt):
            self._wait(_SILENT_WAIT)
            if self._running and not self._farewell.is_hurried():
                waiting = f"waiting up to {_LONGEST_WAIT:.0f} s for the --{self._option} command"
                say(f"{waiting}; Ctrl-C leaves it running")
                self._wait(_LONGEST_WAIT)
        if self._problem and self._problem is not shown:
            say(gap_text(self._problem))
        for process in self._running:
            say(f"the --{self._option} command goes on, as process {process.pid}")

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self._running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
        self.poll()

    def _failure(self, how: str) -> Unavailable:
        return Unavailable(self._option, f"the --{self._option} command {how}", "try it by hand")


class HangHook(Output):
    def __init__(self, command: Command) -> None:
        self._command = command
        self._armed = True

    def observe(self, view: View) -> None:
        verdict = view.verdict
        if verdict.status in ("healthy", "starting", "failed") or verdict.kind == "busy":
            self._armed = True
        elif verdict.status == "hung" and self._armed:
            self._armed = False
            self._command.start(json_line(view))
        self.problem = self._command.poll()

    def close(self) -> None:
        self._command.close(self.problem)


class EventHook(AlertOutput):
    def __init__(self, command: Command, hang_after: float | None) -> None:
        super().__init__(hang_after)
        self._command = command

    def observe(self, view: View) -> None:
        super().observe(view)
        self.problem = self._command.poll()

    def send(self, alert: Alert) -> None:
        self._command.start(alert_line(alert))

    def close(self) -> None:
        super().close()
        self._command.close(self.problem)
