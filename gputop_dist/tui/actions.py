"""What each key, click and command does."""

import functools
from collections.abc import Iterable

from textual import events
from textual.app import SystemCommand
from textual.screen import Screen

from gputop_dist.model.view import View
from gputop_dist.report.spans import clean
from gputop_dist.tui import keys
from gputop_dist.tui.base import BaseApp
from gputop_dist.tui.details import TABS, chosen_rank_page
from gputop_dist.tui.pages import HelpPage, NativeQuestion, Overview, Page, QuitQuestion, RankPage
from gputop_dist.tui.session import Place, Session, WayOut
from gputop_dist.tui.table import RankTable

_OF_A_REPLAY = frozenset(("seek", "event", "play"))
_WHILE_TYPING = frozenset(("open", "back", "interrupt"))


class Actions(BaseApp):
    def __init__(self, session: Session, ascii_only: bool, place: Place) -> None:
        super().__init__(ascii_only)
        self.session = session
        self.way_out: WayOut = "quit"
        self._place = place
        self._awaits_stacks = self._saves = False

    def get_default_screen(self) -> Overview:
        self.overview = Overview(self.session)
        return self.overview

    def on_mount(self) -> None:
        self.install_screen(RankPage(self.session, chosen_rank_page), "rank")

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not self.overview.tabs.is_mounted:
            await self.overview.complete()
        elif isinstance(event, events.MouseDown | events.MouseUp) and not event.is_forwarded:
            self.session.is_selecting = isinstance(event, events.MouseDown)
            for part in self.page.in_sight():
                part.refresh()
        await super().on_event(event)

    def take(self, view: View) -> None:
        self.session.take(view)
        if self._awaits_stacks and (view.answers_request or not self.session.is_live):
            self._awaits_stacks = False
            self.clear_notifications()
            if self._saves:
                self._save()
        self.draw()

    @property
    def page(self) -> Page:
        """The one in sight, though a question or the palette may lie over it."""
        return next(screen for screen in reversed(self.screen_stack) if isinstance(screen, Page))

    def draw(self) -> None:
        if self.screen_stack:
            self.page.draw()

    def say(self, text: str) -> None:
        self.clear_notifications()
        self.notify(clean(text), markup=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if self.overview.filter is self.focused:
            return action in _WHILE_TYPING
        return self._applies(action)

    def _applies(self, action: str) -> bool:
        if action in ("back", "up"):
            return (action == "up") == (self._place == "among jobs")
        return action != "pause" if self.session.replay else action not in _OF_A_REPLAY

    def _commands(self) -> list[keys.Command]:
        return [c for c in keys.COMMANDS if self._applies(c.action.partition("(")[0])]

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        found = [(command.text, command.label, command.action) for command in self._commands()]
        found += [(f"Show {name}", str(at), f"tab('{name}')") for at, name in enumerate(TABS, 1)]
        for title, key, action in found:
            yield SystemCommand(title, f"Key: {key}", functools.partial(self.run_action, action))
        yield SystemCommand("Theme", "Choose other colours", self.action_change_theme)

    async def _to_overview(self) -> None:
        while len(self.screen_stack) > 1:
            await self.pop_screen()

    async def action_quit(self) -> None:
        def answered(answer: str | None) -> None:
            if answer:
                self.way_out = "stop the job" if answer == "stop" else "quit"
                self.exit()

        if isinstance(self.screen, HelpPage):
            await self.pop_screen()
        elif self._place == "owns the job" and self.session.is_live:
            await self.push_screen(QuitQuestion(), answered)
        else:
            self.exit()

    async def action_interrupt(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)
            self.screen.clear_selection()
            self.say("Copied, if the terminal allows it. If not, hold Shift while you select.")
        else:
            await self.action_quit()

    async def action_help(self) -> None:
        if isinstance(self.screen, HelpPage):
            await self.pop_screen()
        else:
            commands = self._commands()
            page = HelpPage(self.session, lambda _, __, room: keys.help_lines(commands, room.width))
            await self.push_screen(page)

    async def action_back(self) -> None:
        session, is_typing = self.session, self.focused is self.overview.filter
        if self.screen is not self.overview:
            await self.pop_screen()
        elif session.compares and not is_typing:
            session.compares = False
        else:
            self.overview.set_typing(False)
            self.overview.filter.value = ""
            session.table.cursor = session.table.cursor if is_typing else None
        self.draw()

    async def action_up(self) -> None:
        session, table = self.session, self.session.table
        if self.screen is not self.overview or session.compares or table.needle or table.chosen:
            await self.action_back()
        else:
            self.way_out = "back to the jobs"
            self.exit()

    async def action_open(self) -> None:
        table = self.session.table
        if self.focused is self.overview.filter:
            self.overview.set_typing(False)
        elif self.screen is not self.overview:
            await self.pop_screen()
        elif table.toggle_row():
            self.session.arrange()
        elif table.rows:
            if table.chosen is None and not table.next_suspect():
                table.move(1)
            await self.push_screen("rank")
        self.draw()

    async def on_rank_table_clicked(self, event: RankTable.Clicked) -> None:
        self.session.table.cursor = event.row
        self.draw()
        if event.is_double:
            await self.action_open()

    async def action_filter(self) -> None:
        await self._to_overview()
        self.overview.set_typing(True)

    async def action_tab(self, name: str, compares: bool = False) -> None:
        await self._to_overview()
        self.session.compares = compares
        self.overview.open_tab(name)

    async def action_cycle(self, by: int) -> None:
        names = list(TABS)
        await self.action_tab(names[(names.index(self.overview.tabs.active) + by) % len(names)])

    async def action_compare(self) -> None:
        was_on = self.overview.tabs.active == "Profile" and self.session.compares
        await self.action_tab("Profile", not was_on)

    async def action_stacks(self, native: bool = False) -> None:
        if not isinstance(self.page, RankPage):
            await self.action_tab("Summary", compares=True)
        if self.session.is_live:
            self._request_stacks(native)

    async def action_native(self) -> None:
        async def answered(answer: str | None) -> None:
            if answer:
                self.session.unfolds = True
                await self.action_stacks(native=True)

        if self.session.is_live:
            await self.push_screen(NativeQuestion(), answered)
        else:
            self.say("Native stacks need a job that is running.")

    def _request_stacks(self, native: bool) -> None:
        self._awaits_stacks = True
        self.session.feed.request_stacks(native)
        self.say("Taking stacks…")

    def action_dump(self) -> None:
        if self.session.is_live and not self.session.is_paused:
            self._saves = True
            self._request_stacks(native=False)
        else:
            self._save()

    def _save(self) -> None:
        from gputop_dist.tui.saving import save_dump

        self._saves = False
        if self.session.shown:
            self.say(save_dump(self.session.shown, self.ascii_only))

    def action_next_suspect(self) -> None:
        if not self.session.table.next_suspect():
            self.say("The verdict points at no rank in the table.")
        self.draw()

    def action_move(self, by: int) -> None:
        self.session.table.move(by, self.overview.table.scroll_offset.y)
        self.draw()

    def action_page(self, direction: int) -> None:
        detail = self.page.detail
        detail.scroll_relative(y=direction * max(1, detail.room.height - 1), animate=False)

    def action_sort(self, by: int) -> None:
        self.session.table.cycle_sort(by)
        self.session.arrange()
        self.draw()

    def action_fold(self) -> None:
        self.session.table.toggle_folding()
        self.session.arrange()
        self.draw()

    def action_enlarge(self) -> None:
        self.overview.table.toggle_class("-small")

    def action_frames(self) -> None:
        self.session.unfolds = not self.session.unfolds
        self.draw()

    def action_whole(self) -> None:
        self.session.plots_whole = not self.session.plots_whole
        self.draw()

    def action_pause(self) -> None:
        self.session.toggle_pause()
        self.draw()

    action_play = action_pause

    def action_seek(self, seconds: float) -> None:
        self.session.seek_by(seconds)

    def action_event(self, direction: int) -> None:
        if not self.session.seek_event(direction):
            self.say("No new verdict or warning has been found in the recording so far.")
