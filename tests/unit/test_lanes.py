"""Reads that never return hold up no other, and quick ones share a thread."""

import threading
from types import SimpleNamespace

import pytest

from gputop_dist.sources import lanes
from gputop_dist.sources.lanes import Lane, run_all


def test_only_a_task_that_has_lasted_is_stuck(monkeypatch):
    now, began, release = 100.0, threading.Event(), threading.Event()
    monkeypatch.setattr(lanes, "time", SimpleNamespace(monotonic=lambda: now))
    lane = Lane()
    lane.start(lambda: (began.set(), release.wait()))
    assert began.wait(60) and lane.busy and not lane.is_stuck
    now += 0.7
    assert lane.is_stuck
    release.set()
    assert lane.wait(60) and not lane.is_stuck


def test_quick_tasks_run_in_order_on_one_thread(monkeypatch):
    monkeypatch.setattr(lanes, "_TURN_SECONDS", 60)
    ran = []
    run_all([(Lane(), lambda n=n: ran.append((n, threading.get_ident()))) for n in range(8)], 60)
    assert ran == [(n, ran[0][1]) for n in range(8)]


def test_the_tasks_behind_stuck_ones_run_and_a_stuck_lane_takes_no_more():
    release, own, ran = threading.Event(), [Lane() for _ in range(6)], []
    run_all(((lane, release.wait if at % 2 else list) for at, lane in enumerate(own)), 0)
    assert all(lane.wait(60) for lane in own[::2]) and all(lane.busy for lane in own[1::2])
    run_all(((lane, lambda at=at: ran.append(at)) for at, lane in enumerate(own)), 60)
    assert sorted(ran) == [0, 2, 4]
    release.set()


def test_a_thread_that_cannot_start_is_told_and_leaves_no_lane_busy(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(lanes, "_resting_threads", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    own = Lane(), Lane()
    with pytest.raises(RuntimeError, match="new thread"):
        run_all([(lane, list) for lane in own], 60)
    assert not any(lane.busy for lane in own)
