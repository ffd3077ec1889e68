"""What stands at the top of every page: the job, its verdict, and where a replay is."""

from textual import events
from textual.content import Content

from gputop_dist.model.wording import clock
from gputop_dist.report.banner import banner_lines, heading_line
from gputop_dist.report.run_bar import run_bar
from gputop_dist.report.verdict import headline, status_style, timeout_text
from gputop_dist.tui.lines import Pane

_CLOCK_WIDTH = 9


class Heading(Pane):
    def draw(self) -> None:
        session = self.session
        if session.shown:
            self.show([heading_line(session.shown, self.room.width, session.overdue, session.mode)])


class Banner(Pane):
    _titles = "", ""

    def draw(self) -> None:
        view, width = self.session.shown, self.room.width
        if view is None:
            self.show([[("Reading the job…", "dim")]])
            return
        verdict = view.verdict
        title, timeout = headline(verdict, view.snapshot), timeout_text(verdict)
        if not self.has_class(style := f"-{status_style(verdict.status)}"):
            self.set_classes(style)
        if (title, timeout) != self._titles:
            self._titles = title, timeout
            self.border_title = Content(title)
            self.border_subtitle = Content(timeout) if timeout else None
        if width:
            self.show(banner_lines(view, width, self.screen.size.height))


class RunBar(Pane):
    ALLOW_SELECT = False

    def draw(self) -> None:
        view = self.session.shown
        if view and (run := view.run):
            bar = run_bar(run, view.snapshot.time, self._bar_width)
            self.show([[(f"{clock(run.start)} ", "dim"), *bar, (f" {clock(run.end)}", "dim")]])

    @property
    def _bar_width(self) -> int:
        return max(2, self.room.width - 2 * _CLOCK_WIDTH)

    def on_click(self, event: events.Click) -> None:
        view, replay = self.session.shown, self.session.replay
        if replay and view and (run := view.run):
            # To the end of the cell, so that a click on a mark shows its event.
            share = (event.x - _CLOCK_WIDTH + 0.5) / (self._bar_width - 1)
            replay.seek(run.start + share * (run.end - run.start))
