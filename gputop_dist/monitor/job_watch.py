"""One job among several, watched on a thread of its own."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator

from gputop_dist.errors import Denied, UserError, shortage_in
from gputop_dist.model.board import ListedJob
from gputop_dist.model.view import View
from gputop_dist.monitor.answer import is_an_answer
from gputop_dist.monitor.live import Monitor
from gputop_dist.sources.source import Source


class JobWatch:
    def __init__(
        self,
        listed: ListedJob,
        open_source: Callable[[], Source],
        make_monitor: Callable[[Source], Monitor],
        on_news: Callable[[], None],
    ) -> None:
        """`on_news` is called at the first view, at the first answer, and at the end."""
        self.listed = listed
        self.view: View | None = None
        self.problem: str | None = None
        self.bug: Exception | None = None
        self.may_pass = False
        """Whether the problem may be over soon, as when the job was only just starting."""
        self.has_answer = False
        self.is_over = False
        self._on_news = on_news
        self._monitor: Monitor | None = None
        self._is_stopped = False
        self._screen: queue.SimpleQueue[View | None] | None = None
        name = f"job {listed.pid}"
        threading.Thread(
            target=self._run, args=(open_source, make_monitor), name=name, daemon=True
        ).start()

    def _run(
        self, open_source: Callable[[], Source], make_monitor: Callable[[Source], Monitor]
    ) -> None:
        try:
            with contextlib.closing(open_source()) as source:
                self._monitor = make_monitor(source)
                if not self._is_stopped:
                    self._follow(self._monitor)
        except Exception as error:
            known = error if isinstance(error, UserError) else shortage_in(error)
            # The last view would go on saying that all is well.
            self.view, self.problem, self.bug = None, str(known), None if known else error
            self.may_pass = not isinstance(error, Denied)
        self.has_answer = self.is_over = True
        self._on_news()

    def _follow(self, monitor: Monitor) -> None:
        began = time.monotonic()
        for view in (own for own in monitor.views() if not own.is_provisional):
            before, self.view = (self.view is None, self.has_answer), view
            self.has_answer |= is_an_answer(view, time.monotonic() - began)
            if screen := self._screen:
                screen.put(view)
            if before != (False, self.has_answer):
                self._on_news()

    def close(self) -> None:
        self._is_stopped = True
        if self._monitor:
            self._monitor.stop()

    # While the job's own screen is open, this is its feed, and the watch goes on after it.

    def views(self) -> Iterator[View]:
        screen = self._screen = queue.SimpleQueue()
        view = self.view
        while view:
            yield view
            view = screen.get()

    def request_stacks(self, native: bool = False) -> None:
        if self._monitor:
            self._monitor.request_stacks(native)

    def stop(self) -> None:
        screen, self._screen = self._screen, None
        if screen:
            screen.put(None)
