"""The overview: every job of the host, its GPUs, and the chosen job's plots."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.widgets import Footer

from gputop_dist.model.board import Board
from gputop_dist.monitor.host_watch import HostWatch
from gputop_dist.monitor.job_watch import JobWatch
from gputop_dist.report.board import board_heading, board_text
from gputop_dist.report.spans import Line, clean, fit_line
from gputop_dist.tui.base import BaseApp
from gputop_dist.tui.keys import FAR
from gputop_dist.tui.lines import Lines
from gputop_dist.tui.plots import SlowPlots
from gputop_dist.tui.theme import CHOSEN

_NEWS_SECONDS, _REFRESH_SECONDS = 0.1, 1.0
_ROOM_FOR_PLOTS = 4


class _Part(Lines):
    ALLOW_SELECT = False
    app: "BoardApp"

    def draw(self) -> None:
        self.app.draw()


class BoardLines(_Part):
    def on_click(self, event: events.Click) -> None:
        self.app.click_line(self.top + event.y, is_double=event.chain == 2)


class BoardApp(BaseApp):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c,f10", "quit", "quit", key_display="q", priority=True),
        Binding("enter", "open", "open the job", key_display="Enter", priority=True),
        Binding("down,j", "move(1)", "choose", key_display="↓↑", priority=True),
        Binding("up,k", "move(-1)", show=False, priority=True),
        Binding("home", f"move(-{FAR})", show=False, priority=True),
        Binding("end", f"move({FAR})", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
    ]

    def __init__(self, host: HostWatch, chosen: JobWatch | None, ascii_only: bool) -> None:
        super().__init__(ascii_only)
        self.chosen = chosen
        self._host = host
        self._board: Board | None = None
        self._heading, self._body = _Part(), BoardLines()
        self._job_lines: list[range] = []
        self._plots = SlowPlots()
        self._wants_to_open = False

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._body, Footer(compact=True))

    def on_mount(self) -> None:
        self._update()

    def _update(self) -> None:
        self._board, watches = self._host.board(), self._host.watches
        if self.chosen not in watches:
            self._choose(next(iter(watches), None))
        if self._wants_to_open:
            self.action_open()
        self.draw()
        is_complete = self._host.has_census and all(w.view or w.is_over for w in watches)
        self.set_timer(_REFRESH_SECONDS if is_complete else _NEWS_SECONDS, self._update)

    def draw(self) -> None:
        board, (width, height) = self._board, self._body.room
        if board is None or not width:
            return
        self._heading.show([board_heading(board, self._heading.room.width)])
        if not self._host.has_census:
            self._body.show([[("Looking for jobs…", "dim")]])
            return
        lines, self._job_lines = board_text(board, width)
        if self.chosen:
            at = self._host.watches.index(self.chosen)
            row = self._job_lines[at].start
            lines[row] = [(text, CHOSEN) for text, _ in fit_line(lines[row], width)]
            lines += self._plot_lines(self.chosen, width, height - len(lines))
        self._body.show(lines)

    def _plot_lines(self, watch: JobWatch, width: int, height: int) -> list[Line]:
        if watch.view is None or height < _ROOM_FOR_PLOTS:
            return []
        self._plots.take(watch.view)
        plots = self._plots.lines(False, width, height - 2)[: height - 2]
        title = f"{watch.listed.user}'s {watch.listed.script}"
        return [[], [(title, "head")], *plots] if plots else []

    def _choose(self, watch: JobWatch | None) -> None:
        if watch is not self.chosen:
            self.chosen, self._plots = watch, SlowPlots()

    def click_line(self, line: int, is_double: bool) -> None:
        for watch, lines in zip(self._host.watches, self._job_lines, strict=False):
            if line in lines:
                self._choose(watch)
                self.draw()
                if is_double:
                    self.action_open()

    def action_move(self, by: int) -> None:
        watches, self._wants_to_open = self._host.watches, False
        if self.chosen and self._job_lines:
            at = max(0, min(len(watches) - 1, watches.index(self.chosen) + by))
            self._choose(watches[at])
            self.draw()
            # The GPUs and the headings are above the first job.
            start, stop = self._job_lines[at].start * bool(at), self._job_lines[at].stop
            start = max(start, stop - self._body.room.height)
            self._body.scroll_to_region(
                Region(0, start, 1, stop - start), animate=False, force=True
            )

    def action_page(self, direction: int) -> None:
        self._body.scroll_relative(y=direction * max(1, self._body.room.height - 1), animate=False)

    def action_open(self) -> None:
        """A job that has not been sampled yet opens as soon as it has."""
        watch = self.chosen
        self._wants_to_open = watch is not None and watch.view is None and not watch.is_over
        if watch and watch.view:
            self.exit(1)
        elif watch and watch.problem:
            self.notify(clean(f"It cannot be opened, as {watch.problem}."), markup=False)
