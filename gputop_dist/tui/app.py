"""The monitor's screen: one thread takes views from the feed and posts them."""

import gc
import sys
import threading
import time
from collections.abc import Sequence

from textual.message import Message

from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed
from gputop_dist.monitor.outputs import Output, broadcast
from gputop_dist.report.memo import by_rank
from gputop_dist.report.stacks import gather_stacks
from gputop_dist.tui.actions import Actions
from gputop_dist.tui.session import Place, Session, WayOut

_FIRST_COLLECTION_SECONDS, _COLLECTION_SHARE = 30.0, 0.0005


class Sampled(Message):
    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view


class ScreenOutput(Output):
    def __init__(self, app: "MonitorApp") -> None:
        self._app = app

    def observe(self, view: View) -> None:
        """What goes through every rank is done on this thread, where it holds up no key."""
        self._app.session.table.rows_in(view)
        gather_stacks(view)
        by_rank(view)
        self._app.post_message(Sampled(view))


class MonitorApp(Actions):
    def __init__(
        self, feed: Feed, ascii_only: bool, place: Place = "alone", beside: Sequence[Output] = ()
    ) -> None:
        super().__init__(Session(feed), ascii_only, place)
        self._outputs = [*beside, ScreenOutput(self)]
        self._reader = threading.Thread(target=self._read, name="monitor", daemon=True)

    @property
    def latest(self) -> View | None:
        return self.session.latest

    def show(self, first: View | None) -> WayOut:
        """Run until the user leaves. `first` is on the terminal already."""
        if first:
            self.session.take(first)
        # A key should not wait long for the diagnosis of a large job to let go of the interpreter.
        sys.setswitchinterval(0.001)
        try:
            self.run_to_end()
        finally:
            self.session.feed.stop()
            if self._reader.is_alive():
                self._reader.join(1.0)
        return self.way_out

    def on_mount(self) -> None:
        self._reader.start()
        self.set_interval(1.0, self._tick)
        self.set_timer(_FIRST_COLLECTION_SECONDS, self._collect)

    def _collect(self) -> None:
        """Each line that Textual paints is left as a cycle, and our collector seldom runs."""
        began = time.thread_time()
        gc.collect()
        spent = time.thread_time() - began
        self.set_timer(max(_FIRST_COLLECTION_SECONDS, spent / _COLLECTION_SHARE), self._collect)

    def _read(self) -> None:
        try:
            broadcast(self.session.feed.views(), self._outputs)
        except Exception as error:
            self.leave(error)

    def on_sampled(self, message: Sampled) -> None:
        if not self.overview.tabs.is_mounted:
            self.call_after_refresh(self.overview.complete)
        self.take(message.view)

    def _tick(self) -> None:
        if self.session.latest is None:
            self.call_later(self.overview.complete)
        elif self.session.overdue is not None:
            self.draw()
