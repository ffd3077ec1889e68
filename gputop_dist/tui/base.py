"""What both screens share."""

from textual.app import App

from gputop_dist.tui.lines import Lines


class PlainApp(App[int | None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, ascii_only: bool, *panes: str) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.panes = {name: Lines(name, ascii_only) for name in panes}

    def compose(self) -> list[Lines]:
        return list(self.panes.values())
