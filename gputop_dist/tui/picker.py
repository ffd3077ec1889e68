"""Asks which of several jobs on other hosts to watch."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, Label, OptionList

from gputop_dist.report.spans import clean
from gputop_dist.tui.base import BaseApp


class Jobs(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "select", "watch", key_display="Enter"),
        Binding("k", "cursor_up", show=False),
        Binding("j", "cursor_down", show=False),
    ]


class Picker(BaseApp):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,escape,ctrl+c", "quit", "quit")]

    def __init__(self, choices: Sequence[str], ascii_only: bool) -> None:
        super().__init__(ascii_only)
        self._choices = choices

    def compose(self) -> ComposeResult:
        yield Label(f"{len(self._choices)} jobs are running. Watch which?", id="title")
        yield Jobs(*(Content(clean(choice)) for choice in self._choices), compact=True)
        yield Footer(compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.exit(event.option_index)
