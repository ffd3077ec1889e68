"""Work that may never return, such as a read from a wedged process or a dead file server."""

import queue
import threading
import time
from collections.abc import Callable, Iterable


class Errand:
    """A thread that runs one task at a time. While a task is stuck, later ones are declined."""

    def __init__(self, name: str) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        self._error: Exception | None = None
        # Unlike an executor's threads, a daemon cannot hold up our exit.
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def busy(self) -> bool:
        return not self._idle.is_set()

    def start(self, task: Callable[[], None]) -> None:
        if not self.busy:
            self._idle.clear()
            self._tasks.put(task)

    def wait(self, seconds: float) -> bool:
        """Whether the task is done. Its exception, which is a bug of ours, is raised here."""
        done = self._idle.wait(max(0.0, seconds))
        error, self._error = self._error, None
        if error:
            raise error
        return done

    def close(self) -> None:
        self._tasks.put(None)

    def _run(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception as error:
                self._error = error
            finally:
                self._idle.set()


def run_all(tasks: Iterable[tuple[Errand, Callable[[], None]]], seconds: float) -> None:
    """Start the tasks, and wait for them until one deadline. A stuck one is not waited for."""
    deadline = time.monotonic() + seconds
    started = []
    for errand, task in tasks:
        if not errand.busy:
            errand.start(task)
            started.append(errand)
    for errand in started:
        errand.wait(deadline - time.monotonic())
