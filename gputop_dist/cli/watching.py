"""What the commands that watch a job share."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from gputop_dist.cli import leaving
from gputop_dist.cli.messages import say
from gputop_dist.cli.output import is_ascii, print_one, terminal_size, wants_screen
from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed
from gputop_dist.monitor.outputs import Farewell, Output

if TYPE_CHECKING:
    from gputop_dist.tui.session import Place, WayOut


@contextlib.contextmanager
def side_outputs(
    options: argparse.Namespace, record: str | PathLike[str] | None
) -> Iterator[list[Output]]:
    """Those that go beside the screen or the printer. Each is imported only if it is asked for."""
    with contextlib.ExitStack() as opened:
        outputs = [opened.enter_context(contextlib.closing(o)) for o in _notifiers(options)]
        # It is made last, so that bad input leaves no file, and so closed before any waiting.
        if record is not None:
            from pathlib import Path

            from gputop_dist.monitor.recording import RecordingOutput
            from gputop_dist.sources.recording.writer import Recorder

            recording = RecordingOutput(Recorder(Path(record), options.hang_after))
            outputs.insert(0, opened.enter_context(contextlib.closing(recording)))
        yield outputs


def _notifiers(options: argparse.Namespace) -> Iterator[Output]:
    farewell, quiet = Farewell(say, leaving.is_asked_for), wants_screen(options)
    if options.metrics:
        from gputop_dist.monitor.metrics import Metrics

        address, port = options.metrics
        yield Metrics(address, port, farewell)
    if options.on_hang or options.on_event:
        from gputop_dist.monitor.hooks import Command, EventHook, HangHook

        if options.on_hang:
            yield HangHook(Command("on-hang", options.on_hang, quiet, farewell))
        if options.on_event:
            command = Command("on-event", options.on_event, quiet, farewell)
            yield EventHook(command, options.hang_after)
    if options.webhook is not None:
        from gputop_dist.monitor.receiver import Receiver
        from gputop_dist.monitor.webhook import Webhook
        from gputop_dist.report.webhook_forms import form_for

        receiver = Receiver(options.webhook)
        form = form_for(options.webhook, options.webhook_format)
        yield Webhook(receiver, form, options.hang_after, farewell)


def show(
    feed: Feed,
    options: argparse.Namespace,
    beside: Sequence[Output] = (),
    place: "Place" = "alone",
    first: View | None = None,
) -> tuple[View | None, "WayOut"]:
    """The screen. Returns its last view, which it leaves printed, and how the user has left."""
    from gputop_dist.cli.full_screen import full_screen
    from gputop_dist.report.first_frame import first_frame

    frame = first_frame(first, *terminal_size()) if first else []
    with full_screen(frame, is_ascii(options)):
        from gputop_dist.tui.app import MonitorApp

        app = MonitorApp(feed, is_ascii(options), place, beside)
        with leaving.screen(app.leave):
            way_out = app.show(first)
    if app.latest and way_out != "back to the jobs":
        print_one(app.latest, options)
    return app.latest, way_out
