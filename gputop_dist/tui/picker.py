"""Asks which of several jobs to watch."""

from collections.abc import Sequence

from textual import events

from gputop_dist.tui.base import PlainApp
from gputop_dist.tui.chrome import key_hints
from gputop_dist.tui.lines import CHOSEN


class Picker(PlainApp):
    def __init__(self, choices: Sequence[str], ascii_only: bool) -> None:
        super().__init__(ascii_only, "heading", "choices", "footer")
        self._choices = choices
        self._cursor = 0

    def on_resize(self) -> None:
        self.call_later(self._draw)

    def on_key(self, event: events.Key) -> None:
        step = {"up": -1, "k": -1, "down": 1, "j": 1}.get(event.key, 0)
        self._cursor = (self._cursor + step) % len(self._choices)
        if event.key == "enter":
            self.exit(self._cursor)
        elif event.key in ("q", "escape", "ctrl+c"):
            self.exit(None)
        self._draw()

    def _draw(self) -> None:
        lines = [
            [(f"▶ {text} ", CHOSEN) if at == self._cursor else (f"  {text}", "")]
            for at, text in enumerate(self._choices)
        ]
        self.panes["heading"].show([[(f"{len(lines)} jobs are running. Watch which?", "bold")]])
        self.panes["choices"].show(lines[max(0, self._cursor + 3 - self.size.height) :])
        keys = (("↑↓", "choose"), ("Enter", "watch"), ("q", "quit"))
        self.panes["footer"].show([key_hints(keys, self.size.width)])
