"""Writes the report that `d` asks for."""

import contextlib
import os
import time
from pathlib import Path

from gputop_dist.model.view import View
from gputop_dist.report.document import dump
from gputop_dist.report.spans import as_text


def save_dump(view: View, ascii_only: bool) -> str:
    """Never over another file. Returns where it went, or why it could not be written."""
    text, problem = as_text(dump(view), ascii_only), ""
    stem = f"gputop-dist-{time.strftime('%Y%m%d-%H%M%S')}"
    for folder in (Path(), Path(os.environ.get("TMPDIR") or "/tmp")):
        for suffix in ("", *(f"-{number}" for number in range(2, 20))):
            path = folder / f"{stem}{suffix}.txt"
            try:
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            except FileExistsError:
                continue
            except OSError as error:
                problem = str(error.strerror)
                break
            try:
                with open(fd, "w", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                problem = str(error.strerror)
                with contextlib.suppress(OSError):
                    path.unlink()
                break
            return f"Wrote {'./' if folder == Path() else ''}{path}"
    return f"The report could not be written: {problem}. Try `gputop-dist dump`."
