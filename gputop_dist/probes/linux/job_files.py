"""Opens files that a job names. It may be in a container, and may name a pipe or a device."""

import os
import stat
from typing import BinaryIO

from gputop_dist.errors import raise_if_ours


def open_regular(path: str) -> BinaryIO | None:
    """Opening anything but a regular file could block, or take data that is meant for the job."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", 0)
    except (OSError, ValueError) as error:
        raise_if_ours(error)
        return None


def path_in(pid: int, path: str) -> str:
    """A path as the process sees it."""
    return f"/proc/{pid}/root{path}" if path.startswith("/") else f"/proc/{pid}/cwd/{path}"
