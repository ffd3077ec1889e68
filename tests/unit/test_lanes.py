"""A read that has only just begun is not one that does not return."""

import threading
from types import SimpleNamespace

from gputop_dist.sources import lanes


def test_only_a_task_that_has_lasted_is_stuck(monkeypatch):
    now, release = 100.0, threading.Event()
    monkeypatch.setattr(lanes, "time", SimpleNamespace(monotonic=lambda: now))
    thread = lanes.Lane()
    thread.start(release.wait)
    assert thread.busy and not thread.is_stuck
    now += 0.7
    assert thread.is_stuck
    release.set()
    assert thread.wait(60) and not thread.is_stuck
    thread.close()
