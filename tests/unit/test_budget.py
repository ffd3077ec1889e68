"""Sampling rests to make up for the CPU that it has used, and for no other."""

import subprocess
import sys
import threading
import time

import pytest

from gputop_dist.monitor import budget
from gputop_dist.probes.linux import sampling_cost
from gputop_dist.sources.lanes import Lane


def burn():
    until = time.thread_time() + 0.1
    while time.thread_time() < until:
        pass


def as_a_scrape():
    thread = threading.Thread(target=burn)
    thread.start()
    thread.join()


def as_a_users_command():
    subprocess.run([sys.executable, "-Sc", "import time\nwhile time.process_time() < 0.1: pass"])


def as_a_read_of_a_rank():
    lane = Lane()
    lane.start(burn)
    lane.wait(60)


def as_py_spy():
    with sampling_cost.of_children():
        as_a_users_command()


@pytest.mark.parametrize(
    ("spend", "rests"),
    [
        *((spend, True) for spend in (burn, as_a_read_of_a_rank, as_py_spy)),
        *((spend, False) for spend in (as_a_scrape, as_a_users_command)),
    ],
)
def test_only_sampling_is_charged(monkeypatch, spend, rests):
    monkeypatch.setattr(budget, "_BURST_SECONDS", 0.04)
    own = budget.CpuBudget()
    own.pause()
    spend()
    assert (own.pause() > 0) == rests
