"""`node`: the headless reader that is started on each host of a remote job. It is internal."""

import argparse

import msgspec

from gputop_dist.errors import UserError
from gputop_dist.sources.remote.agent import serve


def run(options: argparse.Namespace) -> int:
    try:
        serve(options.task)
    except msgspec.DecodeError as error:
        problem = f"the monitor's request was not understood ({error})"
        raise UserError(problem, "install the same release on every node") from None
    return 0
