"""The memory reader against torch's own word. `make matrix` runs this on every release."""

import json

import psutil
import pytest

from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.torch.allocator import AllocatorReader
from gputop_dist.probes.torch.image import read_image
from tests.support import images
from tests.support.environments import torch_release
from tests.support.jobs import PYTHON, nccl_backend, wait_until
from tests.support.reading import (
    LARGE_RING,
    SMALL_RING,
    check_allocator,
    check_ring,
    check_work_in_hand,
    reader_of,
    stats_as_read,
    truth_in,
)
from tests.support.tool import capture_folder


@pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="the ring is read from torch 2.4")
@pytest.mark.parametrize("ring", [SMALL_RING, LARGE_RING], ids=["full", "filling"])
def test_nccl_ring_and_counters(machine, ring):
    machine.torchrun(2, "recorder.py", "nccl", variables=ring)
    pid, truth = int(machine.heard), truth_in(machine.work)
    check_ring(pid, truth, nccl_backend())
    port = psutil.Process(pid).environ()["MASTER_PORT"]
    assert reader_of(pid).store_address() == f"127.0.0.1:{port}"
    groups = reader_of(pid).read().groups
    assert [group.issued for group in groups] == truth["counts"]
    assert [(group.backend, group.members) for group in groups] == [
        (nccl_backend(), members) for members in ((0, 1), (0,), (0, 1))
    ]


def _has_settled(group):
    """The watchdog lets go of finished calls, and sees others start, at its next round."""
    if group.in_flight is None:  # It did so during this read.
        return False
    assert group.in_flight
    return group.oldest.seq >= 4 and group.oldest.has_started is not False


@pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="groups are read from torch 2.4")
def test_work_in_hand_and_the_allocator(machine):
    machine.torchrun(2, "nccl_faults.py", "ahead", variables={"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"})
    pid = int(machine.heard)
    stats = stats_as_read(json.loads((machine.work.folder / "stats.json").read_text()))
    reader = reader_of(pid)
    check_work_in_hand(wait_until(lambda: _has_settled(group := reader.read().groups[0]) and group))
    check_allocator(AllocatorReader(ProcessMemory(pid), read_image(ProcessMemory(pid))), stats)
    if folder := capture_folder():
        name = "torch{}.{}-{}-unrecorded".format(*torch_release(PYTHON), nccl_backend())
        images.capture(pid, [], folder, name, stats)
