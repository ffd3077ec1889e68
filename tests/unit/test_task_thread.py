"""A read that has only just begun is not one that does not return."""

import threading
from types import SimpleNamespace

from gputop_dist.sources import task_thread


def test_only_a_task_that_has_lasted_is_stuck(monkeypatch):
    now, release = 100.0, threading.Event()
    monkeypatch.setattr(task_thread, "time", SimpleNamespace(monotonic=lambda: now))
    thread = task_thread.TaskThread("test")
    thread.start(release.wait)
    assert thread.busy and not thread.is_stuck
    now += 0.7
    assert thread.is_stuck
    release.set()
    assert thread.wait(60) and not thread.is_stuck
    thread.close()
