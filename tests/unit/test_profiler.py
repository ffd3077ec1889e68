"""The profiler's thread, with ranks whose reads never return or fail."""

import contextlib
import threading

import pytest

from gputop_dist.sources.local.profiler import Profiler


class Rank:
    waits_for_data = stays_put = is_near_a_warning = False

    def __init__(self, read):
        self._read, self.was_read = read, threading.Event()

    def look(self, seconds, at_workers):
        self.was_read.set()
        self._read()


def test_a_read_that_never_returns_costs_only_that_rank(monkeypatch):
    monkeypatch.setattr("gputop_dist.sources.local.profiler._STUCK_SECONDS", 0.0)
    released = threading.Event()
    ranks = Rank(released.wait), Rank(lambda: None)
    with contextlib.closing(Profiler()) as profiler:
        profiler.follow(ranks)
        assert ranks[0].was_read.wait(60) and not ranks[1].was_read.is_set()
        profiler.follow(ranks)
        assert ranks[1].was_read.wait(60)
    released.set()


def test_a_bug_on_its_thread_is_not_lost():
    ranks = [Rank(lambda: 1 / 0)]
    with contextlib.closing(Profiler()) as profiler:
        profiler.follow(ranks)
        assert profiler.has_looked.wait(60)
        with pytest.raises(ZeroDivisionError):
            profiler.follow(ranks)
