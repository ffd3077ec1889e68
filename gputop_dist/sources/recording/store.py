"""The user's state directory, where `run` keeps recordings and logs."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from gputop_dist.errors import UserError, shortage_in

SUFFIX = ".gputop"
_LARGEST_STORE = 1 << 30
_IN_USE_SECONDS = 24 * 3600
_REMEDY = "set XDG_STATE_HOME to a folder that you can write"


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    base = base if base.startswith("/") else os.path.expanduser("~/.local/state")
    if not base.startswith("/"):
        raise UserError("this user has no home folder", _REMEDY)
    return Path(base, "gputop-dist")


def unusable_store(path: Path, error: OSError) -> UserError:
    return shortage_in(error) or UserError(f"{path} cannot be made: {error.strerror}", _REMEDY)


def new_run_stem() -> Path:
    """The path, less its suffix, for the files of one run."""
    folder = state_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A read-only or full disk has to show now, while we can still do without it.
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unusable_store(folder, error) from None
    drop_oldest(folder, _LARGEST_STORE)
    host = os.uname().nodename.partition(".")[0]
    return folder / f"run-{time.strftime('%Y%m%d-%H%M%S')}-{host}-{os.getpid()}"


def _files(folder: Path) -> list[tuple[os.stat_result, Path]]:
    """The newest first."""
    found = []
    for path in folder.glob("run-*"):
        with contextlib.suppress(OSError):
            found.append((path.stat(), path))
    return sorted(found, key=lambda item: -item[0].st_mtime)


def drop_oldest(folder: Path, largest: int) -> None:
    total = 0
    for stat, path in _files(folder):
        total += stat.st_size
        # A recent file may belong to a job that still runs, perhaps on another host.
        if total > largest and time.time() - stat.st_mtime > _IN_USE_SECONDS:
            with contextlib.suppress(OSError):
                path.unlink()


def newest_recording() -> Path:
    for _, path in _files(state_folder()):
        if path.suffix == SUFFIX:
            return path
    problem = f"there is no recording in {state_folder()}"
    raise UserError(problem, "give a path, or make one with `gputop-dist run`")
