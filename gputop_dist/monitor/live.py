"""The one loop: samples a source, diagnoses, and takes requests for stacks."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gputop_dist.errors import shortage_in
from gputop_dist.model.view import View
from gputop_dist.monitor.budget import CpuBudget
from gputop_dist.monitor.history import History
from gputop_dist.sources.lanes import Lane
from gputop_dist.sources.source import Source

_URGENT_INTERVAL = 0.4
_FIRST_ANSWER_SECONDS = 2.0
_LONGEST_URGENCY = 8.0
_LONGEST_SHORTAGE = 10.0


class Monitor:
    def __init__(
        self,
        source: Source,
        interval: float,
        hang_after: float | None,
        log: Callable[[], tuple[str, ...]] = tuple,
    ) -> None:
        """`log` gives the end of the job's own output."""
        self._source = source
        self._interval = interval
        self._log = log
        self._history = History(hang_after)
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped = False
        self._requests: list[bool] = []
        """For each that is unanswered, whether it is for native stacks."""
        self._first_look, self._first_view = Lane(), list[View]()

    def peek(self, seconds: float) -> View | None:
        """Begin the first sample, and return its view if that comes in time and can be shown."""
        self._first_look.start(lambda: self._first_view.append(self._next_view()))
        self._first_look.wait(seconds)
        return next((view for view in self._first_view if not view.assessment.urgent), None)

    @property
    def undelivered(self) -> list[View]:
        """The view that `peek` took, until `views` has given it."""
        return self._first_view[:]

    def request_stacks(self, native: bool = False) -> None:
        self._requests.append(native)
        self.wake()

    def wake(self) -> None:
        """Sample now. This takes no lock, so a signal handler may call it."""
        self._wakings.put(None)

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def views(self) -> Iterator[View]:
        """Until the job ends."""
        budget = CpuBudget()
        began = calm_at = time.monotonic()
        next_view, is_provisional, answers = self._peeked_view, True, False
        while not self._stopped:
            started = time.monotonic()
            while not self._wakings.empty():
                self._wakings.get()
            view, next_view = next_view(), self._patient_view
            urgent = view.assessment.urgent
            is_provisional &= urgent and started - began <= _FIRST_ANSWER_SECONDS
            # The screen gets no provisional view, so an answer is passed on to the next.
            answers |= view.answers_request
            yield replace(view, is_provisional=is_provisional, answers_request=answers)
            answers &= is_provisional
            if view.snapshot.job.ended:
                return
            calm_at = calm_at if urgent else started
            pause = budget.pause()
            if urgent and started - calm_at < _LONGEST_URGENCY:
                pause = started + min(self._interval, _URGENT_INTERVAL) - time.monotonic()
            else:
                pause = max(pause, started + self._interval - time.monotonic())
            with contextlib.suppress(queue.Empty):
                self._wakings.get(timeout=0.0 if self._stopped else max(0.0, pause))

    def _peeked_view(self) -> View:
        self._first_look.wait(threading.TIMEOUT_MAX)
        return self._first_view.pop() if self._first_view else self._next_view()

    def _patient_view(self) -> View:
        """Memory runs short for us too just as a job is about to be killed for it."""
        give_up_at = time.monotonic() + _LONGEST_SHORTAGE
        while True:
            try:
                return self._next_view()
            except Exception as error:
                if not shortage_in(error) or self._stopped or time.monotonic() > give_up_at:
                    raise
            time.sleep(_URGENT_INTERVAL)

    def _next_view(self) -> View:
        if requests := self._requests[:]:
            self._source.request_stacks(native=any(requests))
        view = self._history.view_of(self._source.sample())
        del self._requests[: len(requests)]
        self._source.request_history(view.assessment.focus)
        return replace(view, log=self._log(), answers_request=bool(requests))
