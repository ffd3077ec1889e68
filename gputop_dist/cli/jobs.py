"""`jobs`: who runs what on this host, and whether it is well."""

import argparse
import contextlib
import time

from gputop_dist.cli import output
from gputop_dist.errors import UserError
from gputop_dist.model.board import Board
from gputop_dist.monitor.host_watch import HostWatch
from gputop_dist.report.board import board_text
from gputop_dist.report.json_board import board_json

_INTERVAL = 0.5
# By then a stall has been pointed at. A job that is still unsure is listed as it stands.
_LONGEST_WATCH = 12.0
_LONGEST_THRESHOLD_AWAITED, _MARGIN_SECONDS = 60.0, 4.0


def run(options: argparse.Namespace) -> int:
    with contextlib.closing(HostWatch(_INTERVAL, options.hang_after)) as host:
        board = _once_answered(host, options.hang_after)
    output.print_document(board_json(board), board_text(board, output.text_width()).lines, options)
    return 0


def _once_answered(host: HostWatch, hang_after: float | None) -> Board:
    """Ctrl-C only cuts the watching short."""
    awaited = hang_after if hang_after and hang_after < _LONGEST_THRESHOLD_AWAITED else 0.0
    deadline = time.monotonic() + max(_LONGEST_WATCH, awaited + _MARGIN_SECONDS)
    try:
        while (left := deadline - time.monotonic()) > 0:
            host.board()
            if host.has_answers:
                break
            host.news.wait(left)
    except KeyboardInterrupt:
        if not host.has_census:
            raise
    board = host.board()
    if not host.has_census:
        problem = "reading this host's processes does not return"
        raise UserError(problem, "look for blocked tasks in `dmesg`, or attach by a pid")
    return board
