"""The screens. Each has the verdict at its top, so that nothing hides it."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import ModalScreen, Screen
from textual.widget import AwaitMount
from textual.widgets import Footer, Input, Label, TabbedContent, TabPane, Tabs
from textual.widgets._footer import FooterKey

from gputop_dist.tui import keys
from gputop_dist.tui.details import TABS, Detail, Maker
from gputop_dist.tui.header import Banner, Heading, RunBar
from gputop_dist.tui.lines import Lines
from gputop_dist.tui.session import Session
from gputop_dist.tui.table import RankTable

_WIDE = 100
_PALETTE = "-command-palette"


class Hints(Footer):
    """Leaves out the keys that do not fit whole."""

    _made_for = 0

    def compose(self) -> ComposeResult:
        room = self.app.size.width
        gap = 1 + (room >= _WIDE)
        for key in super().compose():
            assert isinstance(key, FooterKey)
            room -= len(f"{key.key_display} {key.description}") + gap + key.has_class(_PALETTE)
            if room + gap >= 0:
                yield key

    def bindings_changed(self, screen: Screen[object]) -> None:
        """A page's keys stay the same, so this is worth its time only at a new width."""
        if self._made_for != self.app.size.width:
            self._made_for = self.app.size.width
            super().bindings_changed(screen)

    def on_resize(self) -> None:
        self.bindings_changed(self.screen)


class Page(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings()
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_WIDE, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (10, "-tall")]  # noqa: RUF012

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._top = [
            Heading(session),
            *([RunBar(session)] if session.replay else []),
            Banner(session),
        ]

    @property
    def detail(self) -> Detail:
        raise NotImplementedError

    def body(self) -> ComposeResult:
        yield self.detail
        yield Hints(compact=True)

    def compose(self) -> ComposeResult:
        yield from self._top
        yield from self.body()

    def in_sight(self) -> list[Lines]:
        return [*self._top, self.detail]

    def draw(self) -> None:
        for part in self.in_sight():
            if part.is_mounted:
                part.draw()

    def on_screen_suspend(self) -> None:
        self.detail.forget()

    def on_screen_resume(self) -> None:
        self.draw()


class Overview(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.table = RankTable(session)
        self.tabs = TabbedContent()
        self.filter = Input(placeholder="ranks (0-2,5), state, host, op or place", compact=True)
        self.filter.cursor_blink = self.filter.select_on_focus = False
        self._details = {
            name: Detail(session, make, follows_end=name == "Log") for name, make in TABS.items()
        }
        self._mounting: AwaitMount | None = None

    @property
    def detail(self) -> Detail:
        return self._details[self.tabs.active or next(iter(TABS))]

    def body(self) -> ComposeResult:
        yield self.table

    async def complete(self) -> None:
        """The rest takes as long again to mount, so the verdict and the ranks go first."""
        if self._mounting is None:
            for number, (name, detail) in enumerate(self._details.items(), 1):
                self.tabs.compose_add_child(TabPane(f"{number} {name}", detail, id=name))
            typing = Horizontal(Label("filter: "), self.filter, id="filter")
            self._mounting = self.mount(self.tabs, typing, Hints(compact=True))
        await self._mounting
        for tabs in self.query(Tabs):  # Nothing is mounted while the app ends.
            tabs.can_focus = False

    def in_sight(self) -> list[Lines]:
        return [*super().in_sight(), self.table]

    def open_tab(self, name: str) -> None:
        """Its lines are made first, so that one layout and one painting do."""
        room, self.tabs.active = self.detail.room, name
        self.detail.draw_for(room)

    def set_typing(self, is_typing: bool) -> None:
        self.query_one("#filter").display = is_typing
        self.query_one(Hints).display = not is_typing
        self.set_focus(self.filter if is_typing else None, scroll_visible=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.session.table.needle = event.value
        self.session.arrange()
        self.draw()

    def on_input_blurred(self) -> None:
        self.set_typing(self.focused is self.filter)


class Overlay(Page):
    """One pane in the place of the table and the tabs."""

    def __init__(self, session: Session, make: Maker) -> None:
        super().__init__(session)
        self._detail = Detail(session, make)

    @property
    def detail(self) -> Detail:
        return self._detail


class RankPage(Overlay):
    pass


class HelpPage(Overlay):
    pass


class Question(ModalScreen[str]):
    """Gives the answer whose key was pressed. Any other key cancels it."""

    TEXT: ClassVar[str]

    def compose(self) -> ComposeResult:
        yield Label(self.TEXT)
        yield Footer(compact=True, show_command_palette=False)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        if self.is_active:
            self.dismiss("")


class QuitQuestion(Question):
    TEXT = "The job is still running."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("l", "dismiss('leave')", "leave it running", priority=True),
        Binding("s", "dismiss('stop')", "stop it", priority=True),
        Binding("escape", "dismiss('')", "stay", priority=True),
    ]


class NativeQuestion(Question):
    TEXT = "Native stacks pause each rank for a moment."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss('yes')", "go on", priority=True),
        Binding("escape", "dismiss('')", "cancel", priority=True),
    ]
