"""Runs py-spy. Only a native dump pauses its target."""

import contextlib
import os
import site
import subprocess
import sys
from functools import cache

import msgspec

from gputop_dist.probes.linux import helpers, sampling_cost, syscalls

_DEADLINE = 5.0


class StackError(Exception):
    """Why no stack could be taken."""


class Variable(msgspec.Struct):
    name: str
    repr: str | None = None


class RawFrame(msgspec.Struct):
    name: str
    filename: str
    line: int
    locals: list[Variable] | None = None

    def __post_init__(self) -> None:
        # From Python 3.11, newer releases of py-spy give `Class.method`. The recorder does not.
        self.name = self.name if "::" in self.name else self.name.rpartition(".")[2] or self.name


class RawThread(msgspec.Struct):
    thread_id: int
    frames: list[RawFrame]
    thread_name: str | None = None
    os_thread_id: int | None = None

    def variable(self, frame: int, name: str) -> str:
        """Its repr, or nothing."""
        return next((v.repr or "" for v in self.frames[frame].locals or () if v.name == name), "")

    def fingerprint(self, depth: int) -> int:
        """Of the innermost `depth` frames. It changes when a loop's variables do."""
        return hash(tuple(v.repr for frame in self.frames[:depth] for v in frame.locals or ()))


@cache
def executable() -> str | None:
    """The one that was installed with us, whether or not the environment is activated."""
    import shutil

    # Not sysconfig, which fails when several threads are its first callers at once.
    folders = (
        os.path.dirname(sys.executable),
        os.path.dirname(os.path.realpath(sys.argv[0])),
        os.path.join(site.getuserbase(), "bin"),
        os.environ.get("PATH", os.defpath),
    )
    return os.environ.get("GPUTOP_DIST_PY_SPY") or shutil.which("py-spy", path=":".join(folders))


def adopt(program: bytes) -> None:
    """One that the monitor has sent. It runs from a file with no name, which lasts as we do."""
    with syscalls.memory_file() as file:
        file.write(program)
        os.fchmod(file.fileno(), 0o700)
        # A file that is open for writing cannot be run.
        fd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
    os.environ["GPUTOP_DIST_PY_SPY"] = f"/proc/{os.getpid()}/fd/{fd}"
    executable.cache_clear()


def dump(pid: int, native: bool = False) -> list[RawThread]:
    if native:
        return _run(pid, "--native")
    try:
        return _run(pid, "--nonblocking", "--locals")
    except StackError as error:
        if isinstance(error.__cause__, subprocess.TimeoutExpired):
            raise
        # One variable that cannot be formatted fails the whole dump, and so does a torn read.
        return _run(pid, "--nonblocking")


def _run(pid: int, *options: str) -> list[RawThread]:
    program = executable()
    if program is None:
        raise StackError("py-spy was not found")
    command = [program, "dump", "--json", *options, "--pid", str(pid)]
    if "--native" in options:
        command = helpers.with_own_deadline(command, _DEADLINE)
    try:
        helper = helpers.Helper(command, stderr=subprocess.PIPE)
    except OSError as error:
        raise StackError(f"py-spy could not be started: {error.strerror}") from None
    with sampling_cost.of_children(), helper.process as process, contextlib.closing(helper):
        try:
            output, complaint = process.communicate(timeout=_DEADLINE)
        except subprocess.TimeoutExpired as error:
            raise StackError(f"py-spy did not answer within {_DEADLINE:.0f} s") from error
    if process.returncode:
        reason = complaint.decode(errors="replace").strip().partition("\n")[0][:200]
        raise StackError(f"py-spy failed: {reason.removeprefix('Error: ') or process.returncode}")
    try:
        return msgspec.json.decode(output, type=list[RawThread])
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StackError("py-spy's output could not be understood") from None
