"""From the paths on the command line to a recording, or to PyTorch's own dumps."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputop_dist.cli.progress_bar import progress_bar
from gputop_dist.errors import UserError, raise_if_ours
from gputop_dist.model.view import View
from gputop_dist.monitor.replay import WARM_UP_SECONDS, Replay, Still
from gputop_dist.monitor.summing import summed_up
from gputop_dist.sources.dumps.snapshot import read_dumps
from gputop_dist.sources.recording.reader import Recording, is_recording

_MOST_REPEATED = 3


@contextlib.contextmanager
def open_saved(
    paths: Sequence[Path], hang_after: float | None, only_its_end: bool
) -> Iterator[Replay | Still]:
    try:
        still = _dumps_in(paths)
    except UserError:
        _refuse_logs(paths)
        raise
    if still:
        yield still
        return
    if len(paths) > 1:
        raise UserError("a recording cannot be opened with other files", "give it alone")
    with contextlib.closing(
        Recording(paths[0], WARM_UP_SECONDS if only_its_end else None)
    ) as recording:
        yield Replay(recording, hang_after)


def open_recording(path: Path) -> contextlib.closing[Recording]:
    """For the commands that have no use for PyTorch's dumps."""
    _check_names([path])
    if not is_recording(path):
        remedy = "give a file that `gputop-dist run` or `attach --record FILE` has made"
        raise UserError(f"{path} is not a recording", remedy)
    return contextlib.closing(Recording(path))


def summed_up_view(replay: Replay, path: Path) -> View:
    with progress_bar() as on_progress:
        return summed_up(replay, lambda share: on_progress(str(path), share))


def _check_names(paths: Sequence[Path]) -> None:
    with _telling_why():
        for path in paths:
            path.stat()


def _dumps_in(paths: Sequence[Path]) -> Still | None:
    _check_names(paths)
    with _telling_why():
        return None if any(map(is_recording, paths)) else Still(*read_dumps(paths))


@contextlib.contextmanager
def _telling_why() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_ours(error)
        problem = f"{error.filename} cannot be read: {error.strerror}"
        raise UserError(problem, "check its name and permissions") from None


def _refuse_logs(paths: Sequence[Path]) -> None:
    from gputop_dist.sources.logs.files import first_log_among

    if log := first_log_among([str(path) for path in paths]):
        command = shlex.join(["gputop-dist", "explain", *map(str, paths[:_MOST_REPEATED])])
        more = " ..." * (len(paths) > _MOST_REPEATED)
        raise UserError(f"{log} is text, such as a job's log", f"run `{command}{more}`") from None
