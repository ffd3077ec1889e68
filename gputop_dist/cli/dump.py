"""`dump`: the verdict, the stacks and the recent collectives, to paste into a ticket."""

import argparse
import contextlib

from gputop_dist.cli import output
from gputop_dist.cli.choosing import open_source
from gputop_dist.monitor.live import Extras, Monitor
from gputop_dist.report.document import dump
from gputop_dist.report.json_report import json_line

_INTERVAL = 0.5
_LONGEST_WATCH = 4.0


def run(options: argparse.Namespace) -> int:
    source = open_source(options, _INTERVAL)
    if source is None:
        return 0
    with contextlib.closing(source):
        monitor = Monitor(source, _INTERVAL, options.hang_after, Extras())
        monitor.request_stacks()
        views = monitor.views()
        view = output.settled(views, _LONGEST_WATCH)
        if options.native:
            output.say("pausing each rank for a moment, to read its native stack")
            monitor.request_stacks(native=True)
            view = next(views, view)
    with contextlib.suppress(output.ReaderGone):
        if options.json:
            output.write(json_line(view, whole=True))
        else:
            output.write_lines(dump(view), output.is_ascii(options))
    return output.exit_status(view)
