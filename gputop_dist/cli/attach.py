"""`attach`: watch a running job."""

import argparse
import contextlib

from gputop_dist.cli.choosing import open_source
from gputop_dist.cli.output import exit_status, print_views, wants_screen


def run(options: argparse.Namespace) -> int:
    source = open_source(options, options.interval)
    if source is None:
        return 0
    from gputop_dist.cli.watching import extras_for, monitor_of, show

    with contextlib.closing(source), extras_for(options, options.record) as extras:
        monitor = monitor_of(source, options, extras)
        if wants_screen(options):
            monitor.start_early()
            return exit_status(show(monitor, options)[0])
        return exit_status(print_views(monitor.views(), options))
