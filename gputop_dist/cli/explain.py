"""`explain`: the verdict on a dead job, from its logs."""

import argparse
import os

from gputop_dist.cli import output
from gputop_dist.cli.destination import destination
from gputop_dist.cli.progress_bar import progress_bar
from gputop_dist.cli.sharing import write_report
from gputop_dist.errors import UserError
from gputop_dist.monitor.postmortem import view_of_logs
from gputop_dist.sources.logs.files import STANDARD_INPUT
from gputop_dist.sources.logs.job import read_logs


def run(options: argparse.Namespace) -> int:
    if STANDARD_INPUT in options.paths and os.isatty(0):
        raise UserError("standard input is a terminal", "pipe the log in, or give its name")
    with destination(options.output) as write:
        with progress_bar() as on_progress:
            view = view_of_logs(read_logs(options.paths, on_progress))
        write_report(view, options, write, output.text_width())
    return output.exit_status(view)
