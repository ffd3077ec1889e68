"""The memory reader against NCCL's own dump. `make matrix` runs this on every release."""

import pytest

from tests.support.environments import torch_release
from tests.support.jobs import PYTHON, nccl_backend
from tests.support.reading import LARGE_RING, SMALL_RING, check_ring, reader_of, truth_in


@pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="the ring is read from torch 2.4")
@pytest.mark.parametrize("ring", [SMALL_RING, LARGE_RING], ids=["full", "filling"])
def test_nccl_ring_and_counters(machine, ring):
    machine.torchrun(2, "recorder.py", "nccl", variables=ring)
    pid, truth = int(machine.heard), truth_in(machine.work)
    check_ring(pid, truth, nccl_backend())
    groups = reader_of(pid).read().groups
    assert [group.issued for group in groups] == truth["counts"]
    assert [(group.backend, group.members) for group in groups] == [
        (nccl_backend(), members) for members in ((0, 1), (0,), (0, 1))
    ]
