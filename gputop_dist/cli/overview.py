"""The bare command on a host with several jobs: the screen that shows them all."""

import argparse
import contextlib

from gputop_dist.cli import leaving
from gputop_dist.cli.full_screen import full_screen
from gputop_dist.cli.output import exit_status, is_ascii
from gputop_dist.cli.watching import show
from gputop_dist.monitor.host_watch import HostWatch
from gputop_dist.monitor.job_watch import JobWatch


def browse(options: argparse.Namespace) -> int:
    """Every job stays watched while one is open, so none loses its plots or its stall's age."""
    with contextlib.closing(HostWatch(options.interval, options.hang_after)) as host:
        watch = None
        while watch := _chosen(host, watch, options):
            view, way_out = show(watch, options, place="among jobs", first=watch.view)
            if way_out != "back to the jobs":
                return exit_status(view)
    return 0


def choose(options: argparse.Namespace, interval: float) -> int | None:
    """Return the pid of the job that the user picks, for a command with a watch of its own."""
    with contextlib.closing(HostWatch(interval, getattr(options, "hang_after", None))) as host:
        watch = _chosen(host, None, options)
    return watch.listed.pid if watch else None


def _chosen(host: HostWatch, last: JobWatch | None, options: argparse.Namespace) -> JobWatch | None:
    host.board()  # The census is taken while the screen is being loaded.
    with full_screen([], is_ascii(options)):
        from gputop_dist.tui.board import BoardApp

        app = BoardApp(host, last, is_ascii(options))
        with leaving.screen(app.leave):
            is_chosen = app.run_to_end()
    return app.chosen if is_chosen else None
