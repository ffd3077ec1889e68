"""Work that may never return, such as a read from a wedged process or a dead file server.

It runs on a pool of threads. One thread does all of it until a task is slow, as each further
thread costs a waking and memory, and threads that fight for the interpreter cost double.
"""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from gputop_dist.probes.linux import sampling_cost

_TURN_SECONDS, _SHORTEST_TURN_SECONDS, _STUCK_SECONDS = 0.05, 0.002, 0.5

Task = tuple["Lane", Callable[[], None]]
_Inbox = queue.SimpleQueue[deque[Task]]
_resting_threads: list[_Inbox] = []


class Lane:
    """A lane runs one task at a time. While a task is stuck, later ones are declined."""

    def __init__(self) -> None:
        self._idle = threading.Event()
        self._idle.set()
        self._claiming = threading.Lock()
        self._started_at = math.inf
        self._error: Exception | None = None

    @property
    def busy(self) -> bool:
        return not self._idle.is_set()

    @property
    def is_stuck(self) -> bool:
        """Another thread may have given the lane a task only a moment ago."""
        return self.busy and time.monotonic() - self._started_at > _STUCK_SECONDS

    def start(self, task: Callable[[], None]) -> None:
        if self._claim():
            _hand_over(deque([(self, task)]))

    def wait(self, seconds: float) -> bool:
        """Whether the task is done. Its exception, a bug or a shortage of ours, is raised here."""
        done = self._idle.wait(max(0.0, seconds))
        error, self._error = self._error, None
        if error:
            raise error
        return done

    def _claim(self) -> bool:
        with self._claiming:
            if self.busy:
                return False
            self._started_at = math.inf
            self._idle.clear()
            return True

    def _run(self, task: Callable[[], None]) -> None:
        self._started_at = time.monotonic()
        try:
            with sampling_cost.of_this_thread():
                task()
        except Exception as error:
            self._error = error


def _next_of(tasks: deque[Task]) -> Task | None:
    try:
        return tasks.popleft()
    except IndexError:
        return None


def _serve(inbox: _Inbox) -> None:
    while True:
        tasks, lane = inbox.get(), None
        while task := _next_of(tasks):
            if lane:
                lane._idle.set()
            lane = task[0]
            lane._run(task[1])
        # The thread rests before it reports the last task, or the next would start a new one.
        _resting_threads.append(inbox)
        if lane:
            lane._idle.set()


def _hand_over(tasks: deque[Task]) -> None:
    """Have one more thread work through tasks whose lanes are claimed."""
    try:
        inbox = _resting_threads.pop()
    except IndexError:
        inbox = _Inbox()
        try:
            # Unlike an executor's threads, a daemon cannot hold up our exit.
            threading.Thread(target=_serve, args=(inbox,), name="reader", daemon=True).start()
        except RuntimeError as error:
            while task := _next_of(tasks):
                task[0]._error = error
                task[0]._idle.set()
            return
    inbox.put(tasks)


def wait_all(lanes: Iterable[Lane], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for lane in lanes:
        lane.wait(deadline - time.monotonic())


def run_all(tasks: Iterable[Task], seconds: float) -> None:
    """Within about `seconds`. One that was stuck already is not waited for again."""
    claimed = [task for task in list(tasks) if task[0]._claim()]
    waiting, turn, left_before = deque(claimed), 2 * _TURN_SECONDS, len(claimed)
    while left := len(waiting):
        if left == left_before:
            _hand_over(waiting)
            turn = max(turn / 2, _SHORTEST_TURN_SECONDS)
        left_before = left
        claimed[-1][0]._idle.wait(turn)
    wait_all((lane for lane, _ in claimed), seconds)
