"""`node`: the headless reader that `--hosts` and `--slurm` start on each node. It is internal."""

import argparse
import contextlib
import sys

import msgspec

from gputop_dist.errors import UserError
from gputop_dist.sources.remote.agent import Agent


def run(options: argparse.Namespace) -> int:
    try:
        with contextlib.suppress(BrokenPipeError):
            Agent(sys.stdin.fileno(), sys.stdout.buffer).serve()
    except msgspec.DecodeError as error:
        problem = f"the monitor's request was not understood ({error})"
        raise UserError(problem, "install the same release on every node") from None
    return 0
