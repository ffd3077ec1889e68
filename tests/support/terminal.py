"""Drives a program in tmux, and turns what its terminal shows into a picture."""

import html
import io
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

_HUES = [(0, 0, 0), (224, 82, 82), (78, 170, 90), (196, 150, 30), (80, 130, 230), (180, 110, 210)]
_HUES += [(40, 160, 175), (200, 200, 200)]
_BRIGHT = [(118, 122, 130), *_HUES[1:]]
DARK = TerminalTheme((22, 24, 29), (220, 222, 226), _HUES, _BRIGHT)
LIGHT = TerminalTheme((255, 255, 255), (30, 30, 30), _HUES, _BRIGHT)
_BRAILLE_RUN = re.compile(
    r'<text (class="[^"]*") x="([\d.]+)" (y="[\d.]+") textLength="([\d.]+)"[^>]*>'
    r"([^<]*[\u2800-\u28ff][^<]*)</text>"
)


def _cell_by_cell(run: re.Match[str]) -> str:
    """Braille comes from another font, whose wider glyphs a terminal would keep to their cells."""
    style, x, y, length, text = run.groups()
    text = html.unescape(text)
    return "".join(
        f'<text {style} x="{float(x) + at * float(length) / len(text) - 1:.1f}" {y}>{mark}</text>'
        for at, mark in enumerate(text)
        if mark.strip()
    )


def _polls(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() <= deadline:
        time.sleep(0.02)
        yield


class Terminal:
    def __init__(self, command: Sequence[object], width: int, height: int, folder: Path) -> None:
        self.width = width
        self._socket = str(folder / "tmux")
        script = f"{shlex.join(map(str, command))}; echo exit status $?; exec cat"
        size = ["-x", str(width), "-y", str(height)]
        self._tmux("-f", os.devnull, "-u", "new-session", "-d", *size, "-c", str(folder), script)

    def _tmux(self, *arguments: str) -> str:
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        command = ["tmux", "-S", self._socket, *arguments]
        return subprocess.check_output(command, env=environment, encoding="utf-8")

    @property
    def shell_pid(self) -> int:
        return int(self._tmux("display-message", "-p", "#{pane_pid}"))

    def press(self, *keys: str) -> None:
        self._tmux("send-keys", *keys)

    def drag(self, row: int, first: int, last: int) -> None:
        """With the left button, as a terminal reports it."""
        moves = (0, first, "M"), (32, last, "M"), (0, last, "m")
        self.press("-l", "".join(f"\x1b[<{how};{x + 1};{row + 1}{end}" for how, x, end in moves))

    def accept_copies(self) -> None:
        self._tmux("set-option", "-s", "set-clipboard", "on")

    def clipboard(self) -> str:
        return self._tmux("show-buffer")

    def resize(self, width: int, height: int, seconds: float = 120) -> None:
        """Returns once the program has the new size: tmux passes it on late, or merges several."""
        self.width = width
        self._tmux("resize-window", "-x", str(width), "-y", str(height))
        for _ in _polls(seconds):
            if (size := self.program_size()) == (width, height):
                return
        raise TimeoutError(f"the terminal stayed at {size}, not {(width, height)}")

    def program_size(self) -> tuple[int, int]:
        device = self._tmux("display-message", "-p", "#{pane_tty}").strip()
        fd = os.open(device, os.O_RDONLY | os.O_NOCTTY)
        try:
            return os.get_terminal_size(fd)
        finally:
            os.close(fd)

    def text(self) -> str:
        return self._tmux("capture-pane", "-p")

    def wait_for(self, pattern: str, seconds: float = 120) -> str:
        for _ in _polls(seconds):
            if re.search(pattern, text := self.text(), re.MULTILINE):
                return text
        raise TimeoutError(f"{pattern!r} never showed:\n{text}")

    def save_picture(self, path: Path, title: str, theme: TerminalTheme = DARK) -> None:
        """As PNG, through librsvg's rsvg-convert."""
        console = Console(width=self.width, record=True, file=io.StringIO())
        console.print(Text.from_ansi(self._tmux("capture-pane", "-peN")[:-1]), no_wrap=True)
        svg = console.export_svg(title=title, theme=theme, font_aspect_ratio=0.602)
        svg = _BRAILLE_RUN.sub(_cell_by_cell, svg).replace("Fira Code", "DejaVu Sans Mono")
        svg = svg.replace("<text ", '<text xml:space="preserve" ')
        subprocess.run(["rsvg-convert", "-o", str(path)], input=svg.encode(), check=True)

    def close(self) -> None:
        self._tmux("kill-server")
