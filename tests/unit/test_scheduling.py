"""The profiler's thread asks to be woken on time."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gputop_dist.probes.linux.scheduling import wake_on_time

OWN = Path("/proc/thread-self/sched")


def test_a_thread_gets_a_short_slice_and_stays_as_nice_as_it_was():
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if release < (6, 12) or not OWN.exists():
        pytest.skip("this kernel sets no slice for one thread, or does not show it")

    def on_a_thread():
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        nice = os.nice(3)
        wake_on_time()
        assert (os.nice(0), os.sched_getscheduler(0)) == (nice, os.SCHED_BATCH)
        return OWN.read_text()

    with ThreadPoolExecutor(1) as pool:
        assert re.search(r"se\.slice\s+:\s+100000\n", pool.submit(on_a_thread).result())
