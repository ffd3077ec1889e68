"""Takes the terminal for a screen, and shows a first frame on it before Textual is loaded."""

import contextlib
import io
import sys
import termios
from collections.abc import Iterator, Sequence
from typing import Any

from gputop_dist.cli import output
from gputop_dist.report.spans import Line

_ENTER, _LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"
_HIDE_CURSOR, _SHOW_CURSOR, _HOME = b"\x1b[?25l", b"\x1b[?25h", b"\x1b[H"
_INPUT_MODES, _LOCAL_MODES = 0, 3


class _Terminal(io.FileIO):
    _is_entered = True

    def write(self, data: Any) -> int:
        """After one failed write Textual's writer is dead, and the next writes wait for it."""
        # To enter the alternate screen again would blank the first frame in some terminals.
        if self._is_entered and (at := bytes(data).find(_ENTER)) >= 0:
            if at:
                data = data[:at]
            else:
                self._is_entered = False
                return len(_ENTER)
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextlib.contextmanager
def full_screen(frame: Sequence[Line], ascii_only: bool) -> Iterator[None]:
    """Keys that are typed meanwhile are not echoed, and wait for the screen."""
    terminal = io.BufferedWriter(_Terminal(2, "w", closefd=False))
    sys.__stderr__ = io.TextIOWrapper(terminal, sys.stderr.encoding, "backslashreplace")  # type: ignore[misc]
    with contextlib.ExitStack() as restoring:
        with contextlib.suppress(termios.error, output.ReaderGone):
            before, modes = termios.tcgetattr(0), termios.tcgetattr(0)
            restoring.callback(_restore, before)
            modes[_INPUT_MODES] &= ~termios.ICRNL
            modes[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON | termios.ISIG)
            termios.tcsetattr(0, termios.TCSANOW, modes)
            output.write(_ENTER + _HIDE_CURSOR + _HOME)
            output.write_lines(frame, ascii_only)
        yield


def _restore(modes: list[Any]) -> None:
    with contextlib.suppress(termios.error, output.ReaderGone):
        termios.tcsetattr(0, termios.TCSANOW, modes)
        output.write(_LEAVE + _SHOW_CURSOR)
