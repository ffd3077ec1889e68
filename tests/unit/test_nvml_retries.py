"""Children that no signal can end, which only a sick driver makes, on a clock of the test's."""

import itertools
import types

import pytest

from gputop_dist.model.hardware import Gpu
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.gpu import nvml
from gputop_dist.probes.gpu.interface import Reading


@pytest.fixture
def driver(monkeypatch):
    """Of eight GPUs. A child stops for good at the first `sick` one that it asks about."""
    state = types.SimpleNamespace(now=0.0, sick=set(), killable=True, count=8, children=[])

    class Child:
        failure = topology = None
        was_killed = False

        def __init__(self, interval, indices, only, on_news):
            own = [index for index in range(state.count) if (index in indices) == only]
            self.asking = next((index for index in own if index in state.sick), None)
            self.readings = {i: Reading(Gpu(i, ""), {}) for i in own if self.asking is None}
            self.has_read = self.asking is None
            self.heard_at, self.is_alive, self.is_trial = state.now, True, only
            state.children.append(self)

        @property
        def is_overdue(self):
            return self.asking is not None and state.now > self.heard_at + 5

        def close(self):
            self.is_alive = self.asking is not None and not state.killable

    monkeypatch.setattr(nvml, "NvmlReader", Child)
    monkeypatch.setattr(nvml, "time", types.SimpleNamespace(monotonic=lambda: state.now))
    return state


def watch(reader, driver, seconds):
    for _ in range(seconds):
        driver.now += 1
        found = reader.read()
    return found


def test_a_silent_gpu_is_tried_ever_more_rarely_and_comes_back(driver):
    driver.sick = {3}
    reader = nvml.Nvml(1)
    readings, gap = watch(reader, driver, 3600)
    assert [r.gpu.index for r in readings if r.gpu.lost] == [3] and "GPU 3" in gap.reason
    tries = [child.heard_at for child in driver.children if child.is_trial]
    pauses = [later - earlier - 6 for earlier, later in itertools.pairwise(tries)]
    assert pauses[:7] == [10, 20, 40, 80, 160, 320, 600] and max(pauses) == 600
    driver.sick = set()
    readings, gap = watch(reader, driver, 610)
    assert (gap, [r.gpu.lost for r in readings]) == (None, [False] * 8)


@pytest.mark.slow
@pytest.mark.parametrize(("sick", "most"), [({3}, 2), (set(range(8)), 3)])
def test_children_that_cannot_be_killed_do_not_pile_up(driver, sick, most):
    driver.sick, driver.killable = sick, False
    _, gap = watch(nvml.Nvml(1), driver, 86400)
    assert len(driver.children) == most and "do not return" in gap.reason


def test_a_child_that_keeps_being_killed_is_started_ever_more_rarely(driver):
    reader = nvml.Nvml(1)
    for _ in range(100):
        child = driver.children[-1]
        child.failure, child.was_killed = Unavailable("nvml", "killed", ""), True
        watch(reader, driver, 1)
    assert [child.heard_at for child in driver.children] == [0, 1, 6, 16, 36, 76]
    driver.count = 7
    readings, gap = watch(reader, driver, 100)
    assert (gap, [r.gpu.index for r in readings if r.gpu.lost]) == (None, [7])


def test_a_host_without_nvml_is_not_asked_again(driver):
    reader = nvml.Nvml(1)
    (child,) = driver.children
    child.failure, child.readings = Unavailable("nvml", "no library", ""), {}
    assert watch(reader, driver, 100) == ([], child.failure) and driver.children == [child]
