"""`attach`: watch a running job."""

import argparse
import contextlib

from gputop_dist.cli.choosing import local_jobs, open_source
from gputop_dist.cli.output import exit_status, wants_screen, wants_stream

_FIRST_FRAME_SECONDS = 1.0


def run(options: argparse.Namespace) -> int:
    if _asks_for_no_job(options):
        pids = local_jobs()
        if len(pids) > 1:
            return _show_all(options)
        (options.pid,) = pids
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
    from gputop_dist.monitor.outputs import broadcast

    with contextlib.closing(source), side_outputs(options, options.record) as beside:
        monitor = Monitor(source, options.interval, options.hang_after)
        if wants_screen(options):
            first = monitor.peek(_FIRST_FRAME_SECONDS)
            try:
                return exit_status(show(monitor, options, beside, first=first)[0])
            finally:
                # What the first frame has shown is recorded, however soon the user leaves.
                broadcast(monitor.undelivered if first else (), beside)
        return exit_status(print_views(monitor.views(), options, beside))


def _asks_for_no_job(options: argparse.Namespace) -> bool:
    """Whether nothing that was asked for is about one job, as a recording or a report is."""
    outputs = options.once, options.json, options.follow, options.record, options.on_hang
    is_told = options.is_service or options.webhook is not None
    return not (options.pid or options.is_remote or is_told or any(outputs))


def _show_all(options: argparse.Namespace) -> int:
    from gputop_dist.cli import jobs, overview

    return overview.browse(options) if wants_screen(options) else jobs.run(options)
