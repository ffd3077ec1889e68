"""`compare`: why one recorded run is slower than another."""

import argparse
import contextlib
from pathlib import Path

from gputop_dist.cli import output
from gputop_dist.cli.saved import open_recording, summed_up_view
from gputop_dist.diagnosis.runs.comparison import compared
from gputop_dist.monitor.replay import Replay
from gputop_dist.report.comparison import Side, comparison_json, comparison_lines


def run(options: argparse.Namespace) -> int:
    with contextlib.ExitStack() as opened:
        # Both are opened first, so that a wrong name is told before a long reading.
        recordings = [opened.enter_context(open_recording(Path(n))) for n in (options.a, options.b)]
        a, b = (_side(Replay(own, None), own.path) for own in recordings)
    found = compared(a.run, b.run)
    lines = comparison_lines(a, b, found, output.text_width())
    output.print_document(comparison_json(a, b, found), lines, options)
    return 0


def _side(replay: Replay, path: Path) -> Side:
    view = summed_up_view(replay, path)
    assert view.run_summary
    return Side(str(path), view, view.run_summary)
