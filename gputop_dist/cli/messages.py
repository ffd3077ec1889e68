"""Our own lines on standard error. This imports little, so it works when memory is short."""

import contextlib
import locale
import os

from gputop_dist.report.spans import clean


def encoding() -> str:
    return locale.nl_langinfo(locale.CODESET) or "ascii"


def say(text: str) -> None:
    """Standard error may be closed or full, which must stop nothing."""
    with contextlib.suppress(OSError):
        os.write(2, f"gputop-dist: {clean(text)}\n".encode(encoding(), "backslashreplace"))
