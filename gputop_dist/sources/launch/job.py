"""Starts the job in a session of its own."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gputop_dist.errors import UserError
from gputop_dist.probes.linux import procfs
from gputop_dist.sources.launch.environment import job_environment, needs_permit
from gputop_dist.sources.launch.output import Relay, is_lasting

_STDOUT, _STDERR = 1, 2


class Launch:
    def __init__(
        self,
        command: Sequence[str],
        stem: Path,
        on_screen: bool,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """On screen all output goes to `log`. Otherwise it also reaches our own streams."""
        self.log = stem.with_name(f"{stem.name}.log")
        logs = {_STDOUT: self.log, _STDERR: self.log}
        if not on_screen:
            if not _same_file(_STDOUT, _STDERR):
                logs[_STDERR] = stem.with_name(f"{stem.name}.err")
            logs = {fd: log for fd, log in logs.items() if not is_lasting(fd)}
        self.logs = sorted(set(logs.values()))
        with contextlib.ExitStack() as stack:
            files = {log: _open_log(log) for log in self.logs}
            for fd in files.values():
                stack.callback(os.close, fd)
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL if on_screen or os.isatty(0) else None,
                    stdout=files[logs[_STDOUT]] if _STDOUT in logs else None,
                    stderr=files[logs[_STDERR]] if _STDERR in logs else None,
                    env=job_environment(environment, command[0], on_screen, needs_permit()),
                    close_fds=False,
                    start_new_session=True,
                )
            except OSError as error:
                for log in self.logs:
                    log.unlink()
                problem = f"{command[0]} cannot be started: {error.strerror}"
                raise UserError(
                    problem, "check its name, and that its environment is active"
                ) from None
        self.pid = self._process.pid
        sources = {} if on_screen else {log: fd for fd, log in reversed(logs.items())}
        self._relays = [Relay(log, fd) for log, fd in sources.items()]

    def has_ended(self) -> bool:
        """This leaves it a zombie, so that its status can still be read by the sampler."""
        if self._process.returncode is not None:
            return True
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def send(self, number: int) -> None:
        """To its process group, as a terminal would: a wrapper script may not pass it on."""
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, number)

    def stop(self, seconds: float) -> None:
        """Ask first. A rank that is stopped or stuck may not listen."""
        family = {pid: procfs.stat(pid) for pid in procfs.ProcessTable().tree(self.pid)}
        self.send(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        for pid, before in family.items():
            now = procfs.stat(pid)
            if before and now and now.start_ticks == before.start_ticks:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def wait(self) -> int:
        """Its exit status, as a shell would give it."""
        code = self._process.wait()
        for relay in self._relays:
            relay.finish()
        return code if code >= 0 else 128 - code


def _same_file(first: int, second: int) -> bool:
    try:
        return os.path.sameopenfile(first, second)
    except OSError:
        return False


def _open_log(path: Path) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except OSError as error:
        problem = f"{path} cannot be made: {error.strerror}"
        raise UserError(problem, "set XDG_STATE_HOME to a folder that you can write") from None
