"""`dump`: the verdict, the stacks and the recent collectives, to paste into a ticket."""

import argparse
import contextlib
from pathlib import Path

from gputop_dist.cli import output
from gputop_dist.cli.choosing import open_source
from gputop_dist.cli.destination import destination
from gputop_dist.cli.messages import say
from gputop_dist.cli.printers import FirstAnswer
from gputop_dist.cli.sharing import write_report
from gputop_dist.model.view import View
from gputop_dist.monitor.live import Monitor
from gputop_dist.monitor.outputs import broadcast

_INTERVAL = 0.5
_LONGEST_WATCH = 4.0


def run(options: argparse.Namespace) -> int:
    with destination(options.output) as write:
        view = _last_saved(options) if options.paths else _live(options)
        if view:
            write_report(view, options, write)
    return output.exit_status(view)


def _last_saved(options: argparse.Namespace) -> View:
    from gputop_dist.cli.saved import open_saved, summed_up_view
    from gputop_dist.monitor.replay import Replay

    paths = [Path(name) for name in options.paths]
    with open_saved(paths, options.hang_after, only_its_end=False) as saved:
        return summed_up_view(saved, paths[0]) if isinstance(saved, Replay) else saved.last_view()


def _live(options: argparse.Namespace) -> View | None:
    source = open_source(options, _INTERVAL)
    if source is None:
        return None
    with contextlib.closing(source):
        monitor = Monitor(source, _INTERVAL, options.hang_after)
        monitor.request_stacks()
        views, answer = monitor.views(), FirstAnswer(_LONGEST_WATCH)
        broadcast(views, [answer])
        if not options.native:
            return answer.latest
        say("pausing each rank for a moment, to read its native stack")
        monitor.request_stacks(native=True)
        return next(views, answer.latest)
