"""Writing to the terminal or a pipe, and the exit status that a verdict gives."""

import argparse
import contextlib
import os
import select
import sys
from collections.abc import Sequence
from typing import Any

from gputop_dist.cli.messages import encoding
from gputop_dist.errors import UserError
from gputop_dist.model.profile import PARTS
from gputop_dist.model.view import View
from gputop_dist.report.spans import Line, as_text

_EXIT_STATUSES = {"hung": 3, "failed": 4, "unknown": 5}
_GONE = select.POLLERR | select.POLLHUP
_COLOURS = {
    "dim": 2,
    "bold": 1,
    "head": 1,
    "user": 36,
    "accent": 34,
    "good": 32,
    "warn": 33,
    "bad": "1;31",
}
_PART_HUES = 33, 32, 34, 36, 31, 35, 93, 94, 91, 2
_COLOURS |= {f"{part}-fill": hue for part, hue in zip(PARTS, _PART_HUES, strict=True)}


class ReaderGone(Exception):
    """Our output was closed, as `head` does, or its terminal has gone."""


def exit_status(view: View | None) -> int:
    return _EXIT_STATUSES.get(view.verdict.status, 0) if view else 0


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.isatty(2) and os.environ.get("TERM") != "dumb"


def wants_screen(options: argparse.Namespace) -> bool:
    return has_terminal() and not any(
        getattr(options, x, False) for x in ("once", "json", "follow")
    )


def wants_stream(options: argparse.Namespace) -> bool:
    """Whether to print as the job goes on, and not just one report."""
    return bool(options.json or options.follow) and not options.once


def is_ascii(options: argparse.Namespace) -> bool:
    encodings = (encoding(), getattr(sys.stdout, "encoding", None) or "utf-8")
    unicode = all(name.lower().replace("-", "") == "utf8" for name in encodings)
    return bool(getattr(options, "ascii", False)) or not unicode


def write(data: bytes) -> None:
    """Even with nothing to write, this tells if the reader has gone."""
    output = select.poll()
    output.register(1, select.POLLOUT)
    while not any(events & _GONE for _, events in output.poll(None if data else 0)):
        if not data:
            return
        try:
            data = data[os.write(1, data) :]
        except BlockingIOError:
            continue
        except BrokenPipeError:
            break
        except OSError as error:
            if not any(events & _GONE for _, events in output.poll(0)):
                problem = f"the output cannot be written: {error.strerror}"
                raise UserError(problem, "send it somewhere else") from None
    raise ReaderGone


def write_lines(lines: Sequence[Line], ascii_only: bool) -> None:
    text = as_text(lines, ascii_only)
    if os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = "".join(_coloured(line, ascii_only) for line in lines)
    write(text.encode(errors="backslashreplace"))


def _coloured(line: Line, ascii_only: bool) -> str:
    parts = ((as_text([[(f"{text}.", "")]], ascii_only)[:-2], style) for text, style in line)
    return "".join(f"\x1b[{_COLOURS[s]}m{t}\x1b[0m" if s else t for t, s in parts).rstrip() + "\n"


def text_width() -> int:
    return max(40, terminal_size().columns) if os.isatty(1) else 120


def terminal_size() -> os.terminal_size:
    import shutil

    return shutil.get_terminal_size((120, 24))


def print_document(
    fields: dict[str, Any], lines: Sequence[Line], options: argparse.Namespace
) -> None:
    """For the commands whose output is not the report. It is printed in the form asked for."""
    with contextlib.suppress(ReaderGone):
        if options.json:
            from gputop_dist.report.json_report import document_line

            write(document_line(fields))
        else:
            write_lines(lines, is_ascii(options))


def print_one(view: View, options: argparse.Namespace) -> None:
    with contextlib.suppress(ReaderGone):
        if getattr(options, "json", False):
            from gputop_dist.report.json_report import json_line

            write(json_line(view))
        else:
            from gputop_dist.report.summary import summary

            write_lines(summary(view, text_width()), is_ascii(options))
