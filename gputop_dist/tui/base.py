"""What all the screens share."""

import os
from collections.abc import Sequence

from rich.console import RenderableType
from textual.app import App
from textual.filter import LineFilter
from textual.screen import Screen
from textual.scrollbar import ScrollBar

from gputop_dist.errors import shortage_in
from gputop_dist.tui.theme import TERMINAL, AsciiOnly, WholeCells


class BaseApp(App[int | None], inherit_bindings=False):
    CSS_PATH = "app.tcss"

    def __init__(self, ascii_only: bool) -> None:
        # Otherwise NO_COLOR would turn the terminal's own colours into black on black.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        ScrollBar.renderer = WholeCells
        self.animation_level = "none"
        self.register_theme(TERMINAL)
        wanted = os.environ.get("TEXTUAL_THEME", "")
        self.theme = wanted if wanted in self.available_themes else TERMINAL.name
        self.ascii_only = ascii_only
        self._own_filters = [AsciiOnly()] * ascii_only
        self.failure: Exception | None = None
        self._is_laid_out = False

    def on_ready(self) -> None:
        self.call_after_refresh(self._begin_to_paint)

    def _begin_to_paint(self) -> None:
        self._is_laid_out = True
        self.screen.refresh(layout=True)

    def _display(self, screen: Screen[object], renderable: RenderableType | None) -> None:
        """Textual paints once before the parts know their size, which would blank the frame."""
        super()._display(screen, renderable if self._is_laid_out else None)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._own_filters]

    def run_to_end(self) -> int | None:
        result = self.run()
        if self.failure:
            raise self.failure
        return result

    def leave(self, failure: Exception | None = None) -> None:
        """Any thread, or a signal handler, may call this."""
        self.failure = self.failure or failure
        if self.is_running:
            self.call_later(self.exit)
        else:
            self.exit()

    def _handle_exception(self, error: Exception) -> None:
        if self._exit:  # What was under way, such as mounting, fails as the widgets go.
            return
        # Textual's own traceback prints every local, and so the whole of a large job.
        self.failure = self.failure or shortage_in(error) or error
        self.panic()
