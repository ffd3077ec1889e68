"""What the commands that watch a job share."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputop_dist.cli import leaving
from gputop_dist.cli.messages import say
from gputop_dist.cli.output import is_ascii, print_one, wants_screen
from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed
from gputop_dist.monitor.outputs import Output


@contextlib.contextmanager
def side_outputs(options: argparse.Namespace, record: str | Path | None) -> Iterator[list[Output]]:
    """Those that go beside the screen or the printer. Each is imported only if it is asked for."""
    outputs: list[Output] = []
    try:
        if record is not None:
            from gputop_dist.monitor.recording import RecordingOutput
            from gputop_dist.sources.recording.writer import Recorder

            outputs.append(RecordingOutput(Recorder(Path(record), options.hang_after)))
        if options.on_hang:
            from gputop_dist.monitor.hang_hook import HangHook

            outputs.append(
                HangHook(options.on_hang, wants_screen(options), say, leaving.is_asked_for)
            )
        yield outputs
    finally:
        for output in outputs:
            output.close()


def show(
    feed: Feed, options: argparse.Namespace, beside: Sequence[Output] = (), owns_job: bool = False
) -> tuple[View | None, bool]:
    """The screen. Returns its last view, which it leaves printed, and whether to stop the job."""
    from gputop_dist.tui.app import MonitorApp

    app = MonitorApp(feed, is_ascii(options), owns_job, beside)
    with leaving.screen(app.leave):
        stop_job = app.show()
    if app.latest:
        print_one(app.latest, options)
    return app.latest, stop_job
