"""Child processes that no signal to us can stop half-way, and that never outlive us."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

ARCHIVE: str | None = getattr(__spec__.loader, "archive", None)
"""Set in a reader that was sent to its node, where nothing of ours is installed."""

_ALARMED = """
import os, signal, sys
signal.signal(signal.SIGALRM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))
try:
    os.execvp(sys.argv[2], sys.argv[2:])
except OSError as error:
    sys.exit(error.strerror)
"""


class Helper:
    """In a session of its own, Ctrl-Z cannot stop it while it holds a rank."""

    def __init__(self, command: Sequence[str], stderr: int = subprocess.DEVNULL) -> None:
        theirs, ours = os.pipe()
        self._lifeline = open(ours, "wb", 0)  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                command, stdin=theirs, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
            )
            # When our end closes, however we die, the kernel kills the helper's process group.
            with contextlib.suppress(OSError):
                fcntl.fcntl(theirs, fcntl.F_SETOWN, -self.process.pid)
                fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        finally:
            os.close(theirs)

    def close(self) -> None:
        self.process.kill()
        self._lifeline.close()


def with_own_deadline(command: Sequence[str], seconds: float) -> list[str]:
    """The kernel ends it then, even if we are stopped: a timer lasts through an exec."""
    return [sys.executable, "-I", "-S", "-c", _ALARMED, str(seconds), *command]
