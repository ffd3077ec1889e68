"""The entry point. It imports only the command that was asked for, as start-up time counts."""

import gc
import importlib
import io
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from gputop_dist.cli import leaving
from gputop_dist.cli.arguments import parse
from gputop_dist.cli.messages import say
from gputop_dist.errors import UserError, shortage_in
from gputop_dist.probes.linux import own_limits

COLLECTOR_THRESHOLDS = 10_000, 1, 200
_ERROR = 1


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Collections cost time during start-up, and stall the keys of a large job's screen.
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    options = parse(sys.argv[1:] if arguments is None else arguments)
    _prepare_streams()
    leaving.on_signals()
    threading.excepthook = _thread_failed
    try:
        own_limits.prepare(starts_a_job=options.module in ("run", "demo"))
        status = importlib.import_module(f"gputop_dist.cli.{options.module}").run(options)
    except KeyboardInterrupt:
        status = leaving.status()
    except Exception as error:
        say(f"{_as_users_see_it(error)}.")
        status = _ERROR
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()  # Or else the interpreter would search all that is left for cycles, as it ends.
    sys.exit(status)


def _prepare_streams() -> None:
    # A closed one would give its number to the next file that we open, such as a recording.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _as_users_see_it(error: Exception) -> UserError:
    """Anything else is a bug, and keeps its traceback."""
    if found := (error if isinstance(error, UserError) else shortage_in(error)):
        return found
    if isinstance(error, OSError):
        return UserError(str(error), "check the current folder, TMPDIR and `ulimit -a`")
    raise error


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    if shortage := shortage_in(failure.exc_value):
        say(f"{shortage}.")
    else:
        threading.__excepthook__(failure)
