"""What both screens share."""

from textual.app import App

from gputop_dist.errors import shortage_in
from gputop_dist.tui.lines import Lines


class PlainApp(App[int | None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, ascii_only: bool, *panes: str) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.panes = {name: Lines(name, ascii_only) for name in panes}
        self._failure: Exception | None = None

    def compose(self) -> list[Lines]:
        return list(self.panes.values())

    def run_to_end(self) -> int | None:
        result = self.run()
        if self._failure:
            raise self._failure
        return result

    def leave(self, failure: Exception | None = None) -> None:
        """Any thread, or a signal handler, may call this."""
        self._failure = self._failure or failure
        if self.is_running:
            self.call_later(self.exit)
        else:
            self.exit()

    def _handle_exception(self, error: Exception) -> None:
        # Textual would answer with a traceback, for which there may be no memory either.
        if shortage := shortage_in(error):
            self._failure = shortage
            self.panic()
        else:
            super()._handle_exception(error)
