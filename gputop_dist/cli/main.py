"""The entry point. It imports only the command that was asked for, as start-up time counts."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from gputop_dist.cli.arguments import parse
from gputop_dist.errors import UserError

COLLECTOR_THRESHOLDS = 50_000, 1, 200
_ERROR, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Collections cost time during start-up, and stall the keys of a large job's screen.
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    options = parse(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # The same clean exit as for Ctrl-C, which closes a recording and ends our children.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = importlib.import_module(f"gputop_dist.cli.{options.module}").run(options)
    except UserError as error:
        from gputop_dist.cli.output import say

        say(f"{error.problem}; {error.remedy}.")
        status = _ERROR
    except KeyboardInterrupt:
        status = _INTERRUPTED
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
