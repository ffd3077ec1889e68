"""`attach`: watch a running job."""

import argparse
import contextlib

from gputop_dist.cli.choosing import open_source
from gputop_dist.cli.output import exit_status, wants_screen, wants_stream


def run(options: argparse.Namespace) -> int:
    # Whoever asks for these means to leave it running.
    if options.is_service and not (options.once or options.json or wants_screen(options)):
        options.follow = True
    is_lasting = wants_stream(options) or wants_screen(options)
    source = open_source(options, options.interval, is_lasting)
    if source is None:
        return 0
    from gputop_dist.cli.printers import print_views
    from gputop_dist.cli.watching import show, side_outputs
    from gputop_dist.monitor.live import Monitor

    with contextlib.closing(source), side_outputs(options, options.record) as beside:
        monitor = Monitor(source, options.interval, options.hang_after)
        if wants_screen(options):
            monitor.start_early()
            return exit_status(show(monitor, options, beside)[0])
        return exit_status(print_views(monitor.views(), options, beside))
