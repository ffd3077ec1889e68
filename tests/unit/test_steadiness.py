"""When the profiler may slow down, and what makes it fast again."""

import pytest
from msgspec.structs import replace

from gputop_dist.sources.local.steadiness import Steadiness
from tests.support import paces


def steady_seconds(extra, counts_steps=True):
    """The job's steps take `extra` seconds longer from 60 s on."""
    steadiness = Steadiness()
    taken = paces.snapshots(lambda *at: paces.usual((paces.DATA, extra * (at[2] > 60))), 130)
    samples = (s.ranks[0] if counts_steps else replace(s.ranks[0], profile=None) for s in taken)
    return [second for second, sample in enumerate(samples) if steadiness.after_look(sample)]


@pytest.mark.parametrize("counts_steps", [True, False])
def test_a_pace_is_steady_after_30_s_and_no_longer_once_it_changes(counts_steps):
    kept = steady_seconds(0.0, counts_steps)
    assert 30 <= kept[0] <= 40 and kept == list(range(kept[0], 131))
    changed = steady_seconds(0.05, counts_steps)
    assert 59 in changed and 130 in changed and set(changed).isdisjoint(range(70, 90))


def test_a_step_that_does_not_end_is_a_change():
    assert steady_seconds(1000.0)[-1] < 67
