"""`replay`: a recording, or PyTorch's own dumps."""

import argparse
import contextlib
from pathlib import Path

from gputop_dist.cli.output import exit_status, print_one, wants_screen
from gputop_dist.cli.printers import print_views
from gputop_dist.cli.watching import show
from gputop_dist.errors import UserError, raise_if_ours
from gputop_dist.monitor.replay import Replay, Still
from gputop_dist.sources.dumps.snapshot import read_dumps
from gputop_dist.sources.recording.reader import Recording, is_recording
from gputop_dist.sources.recording.store import newest_recording


def run(options: argparse.Namespace) -> int:
    paths = [Path(name) for name in options.paths] or [newest_recording()]
    try:
        for path in paths:
            path.stat()
        if not any(map(is_recording, paths)):
            still = Still(*read_dumps(paths))
            shown = show(still, options)[0] if wants_screen(options) else None
            return exit_status(shown or print_views(still.views(), options))
    except OSError as error:
        raise_if_ours(error)
        problem = f"{error.filename} cannot be read: {error.strerror}"
        raise UserError(problem, "check its name and permissions") from None
    if len(paths) > 1:
        raise UserError("a recording cannot be replayed with other files", "give it alone")
    with contextlib.closing(Recording(paths[0])) as recording:
        replay = Replay(recording, options.hang_after)
        if wants_screen(options):
            return exit_status(show(replay, options)[0])
        if not options.once and (options.json or options.follow):
            return exit_status(print_views((view for _, view in replay.all_views()), options))
        view = replay.last_view()
        print_one(view, options)
        return exit_status(view)
