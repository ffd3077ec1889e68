"""The one loop: samples a source, diagnoses, records, and takes requests for stacks."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View
from gputop_dist.monitor.budget import CpuBudget
from gputop_dist.monitor.history import History
from gputop_dist.sources.source import Source
from gputop_dist.sources.task_thread import TaskThread

if TYPE_CHECKING:
    from gputop_dist.monitor.hang_hook import HangHook
    from gputop_dist.sources.recording.writer import Recorder

_URGENT_INTERVAL = 0.4
_FIRST_ANSWER_SECONDS = 2.0
_LONGEST_URGENCY = 8.0


@dataclass
class Extras:
    recorder: "Recorder | None" = None
    hook: "HangHook | None" = None
    log: Callable[[], tuple[str, ...]] = tuple


class Monitor:
    def __init__(
        self, source: Source, interval: float, hang_after: float | None, extras: Extras
    ) -> None:
        self._source = source
        self._interval = interval
        self._extras = extras
        self._history = History(hang_after)
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped = False
        self._requested = False
        self._early: TaskThread | None = None
        self._ready: list[View] = []

    def start_early(self) -> None:
        """Take the first sample now, while the screen is being loaded."""
        self._early = TaskThread("first sample")
        self._early.start(lambda: self._ready.append(self._next_view()))

    def request_stacks(self, native: bool = False) -> None:
        self._source.request_stacks(native)
        self._requested = True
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
        shown = False
        if self._early:
            self._early.wait(threading.TIMEOUT_MAX)
            self._early.close()
        while not self._stopped:
            started = time.monotonic()
            while not self._wakings.empty():
                self._wakings.get()
            view = self._ready.pop() if self._ready else self._next_view()
            urgent = view.assessment.urgent
            # An old hang that needs one more look is worth a short wait, to be the first answer.
            if shown or not urgent or started - began > _FIRST_ANSWER_SECONDS:
                shown = True
                yield view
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

    def _next_view(self) -> View:
        requested, self._requested = self._requested, False
        snapshot, extras = self._source.sample(), self._extras
        view = self._history.view_of(snapshot)
        self._source.request_history(view.assessment.focus)
        problems: list[Unavailable] = []
        if extras.recorder:
            troubled = view.verdict.status not in ("healthy", "starting")
            extras.recorder.add(snapshot, whole=troubled or view.assessment.urgent)
            problems += filter(None, [extras.recorder.problem])
        if extras.hook:
            extras.hook.observe(view)
            if extras.hook.problem:
                problems.append(Unavailable("on-hang", extras.hook.problem, "try it by hand"))
        if problems:
            snapshot = replace(snapshot, unavailable=(*problems, *snapshot.unavailable))
        return replace(view, snapshot=snapshot, log=extras.log(), answers_request=requested)
