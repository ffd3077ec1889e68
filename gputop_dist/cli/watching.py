"""What the commands that watch a live job share."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from gputop_dist.cli.output import is_ascii, print_one, wants_screen
from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed
from gputop_dist.monitor.live import Extras, Monitor
from gputop_dist.sources.source import Source


@contextlib.contextmanager
def extras_for(options: argparse.Namespace, record: str | Path | None) -> Iterator[Extras]:
    extras = Extras()
    if options.on_hang:
        from gputop_dist.monitor.hang_hook import HangHook

        extras.hook = HangHook(options.on_hang, quiet=wants_screen(options))
    if record is not None:
        from gputop_dist.sources.recording.writer import Recorder

        extras.recorder = Recorder(Path(record), options.hang_after)
    try:
        yield extras
    finally:
        if extras.recorder:
            extras.recorder.close()
        if extras.hook:
            extras.hook.wait()


def monitor_of(source: Source, options: argparse.Namespace, extras: Extras) -> Monitor:
    return Monitor(source, options.interval, options.hang_after, extras)


def show(
    feed: Feed, options: argparse.Namespace, owns_job: bool = False
) -> tuple[View | None, bool]:
    """The screen. Returns its last view, which it leaves printed, and whether to stop the job."""
    from gputop_dist.tui.app import MonitorApp

    app = MonitorApp(feed, is_ascii(options), owns_job)
    stop_job = app.show()
    if app.latest:
        print_one(app.latest, options)
    return app.latest, stop_job
