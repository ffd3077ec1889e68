"""The screen. One thread takes views from the feed and posts them; the rest only draws."""

import sys
import threading
import time
from collections.abc import Sequence

from textual import events
from textual.message import Message

from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed
from gputop_dist.monitor.outputs import Output, broadcast
from gputop_dist.report.spans import Line, wrap
from gputop_dist.tui import chrome, layout
from gputop_dist.tui.base import PlainApp
from gputop_dist.tui.controls import Controls
from gputop_dist.tui.tabs import TABS

_OVERDUE_SECONDS = 3.0
_WHEEL_LINES = 3
_PANES = ("heading", "banner", "table", "tabs", "detail", "footer")


class Sampled(Message):
    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view


class ScreenOutput(Output):
    def __init__(self, app: "MonitorApp") -> None:
        self._app = app

    def observe(self, view: View) -> None:
        self._app.post_message(Sampled(view))


class MonitorApp(PlainApp):
    def __init__(
        self, feed: Feed, ascii_only: bool, owns_job: bool = False, beside: Sequence[Output] = ()
    ) -> None:
        super().__init__(ascii_only, *_PANES)
        self.controls = Controls(feed, ascii_only, owns_job)
        self._feed = feed
        self._outputs = [*beside, ScreenOutput(self)]
        self._reader = threading.Thread(target=self._read, name="monitor", daemon=True)
        self._arrived_at = time.monotonic()

    @property
    def latest(self) -> View | None:
        return self.controls.latest

    def show(self) -> bool:
        """Runs until the user quits. Returns whether they asked for the job to be stopped."""
        # A key should not wait long for the diagnosis of a large job to let go of the interpreter.
        sys.setswitchinterval(0.001)
        try:
            self.run_to_end()
        finally:
            self._feed.stop()
            if self._reader.is_alive():
                self._reader.join(1.0)
        return self.controls.stop_job

    def on_mount(self) -> None:
        self._reader.start()
        self.set_interval(1.0, self._tick)

    def _read(self) -> None:
        try:
            broadcast(self._feed.views(), self._outputs)
        except Exception as error:
            self.leave(error)

    def on_sampled(self, message: Sampled) -> None:
        self._arrived_at = time.monotonic()
        self.controls.take(message.view)
        self._draw()

    def on_resize(self) -> None:
        self.call_later(self._draw)

    def on_key(self, event: events.Key) -> None:
        event.prevent_default()
        self.press_key(event.character if event.is_printable else event.key)

    def press_key(self, key: str | None) -> None:
        self.controls.press(key)
        if self.controls.done:
            self.exit()
        self._draw()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event.screen_y, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event.screen_y, -1)

    def on_click(self, event: events.Click) -> None:
        table, tabs = self.panes["table"].region, self.panes["tabs"]
        if table.y < event.screen_y < table.bottom:
            self.controls.table.choose(event.screen_y - table.y - 1)
        elif event.screen_y == tabs.region.y and tabs.lines:
            left = "".join(text for text, _ in tabs.lines[0])[: event.screen_x]
            self.controls.tabs.open(TABS[left.count("│")])
        self._draw()

    def _wheel(self, y: int, direction: int) -> None:
        if y < self.panes["tabs"].region.y:
            self.controls.table.move(direction)
        else:
            self.controls.tabs.scroll(direction * _WHEEL_LINES)
        self._draw()

    def _tick(self) -> None:
        if self._overdue() is not None or self.controls.forget_old_notice():
            self._draw()

    def _overdue(self) -> float | None:
        view, age = self.controls.latest, time.monotonic() - self._arrived_at
        if view is None or view.span or view.snapshot.from_dumps or view.snapshot.job.ended:
            return None
        return age if age > _OVERDUE_SECONDS else None

    def _draw(self) -> None:
        controls, (width, height) = self.controls, self.size
        view = controls.shown
        if view is None or width < layout.SMALLEST[0] or height < layout.SMALLEST[1]:
            self._draw_alone(self._brief(view, width))
            return
        table, tabs = controls.table, controls.tabs
        banner = chrome.banner(view, width, layout.banner_lines(height))
        heights = layout.share(height, len(banner), len(table.rows), tabs.helping)
        controls.page = max(1, heights.detail - 1)
        detail, note = tabs.window(view, table.chosen, width, heights.detail)
        rows = table.lines(view, width, heights.table_rows)
        self.panes["heading"].show([chrome.heading(view, width, self._overdue(), controls.mode)], 1)
        self.panes["banner"].show(banner, len(banner))
        self.panes["table"].show(rows, heights.table_rows + 1)
        current = "" if tabs.helping else tabs.current
        self.panes["tabs"].show([chrome.tab_bar(TABS, current, note, width)], 1)
        self.panes["detail"].show(detail)
        self.panes["footer"].show([controls.footer(width, heights.table_rows)])

    def _brief(self, view: View | None, width: int) -> list[Line]:
        if view is None:
            return [[("Reading the job…", "dim")]]
        return wrap(f"{view.verdict.status.upper()} {view.explanation.summary}", width, "bold")

    def _draw_alone(self, lines: list[Line]) -> None:
        for name in _PANES[:4]:
            self.panes[name].show([], 0)
        self.panes["detail"].show(lines)
        self.panes["footer"].show([self.controls.footer(self.size.width, None)])
