"""The memory reader against torch's own dump. `make matrix` runs these on every release."""

import os
import subprocess
from pathlib import Path

import pytest

from gputop_dist.probes.c10d import elf, layouts
from gputop_dist.probes.c10d.image import library_symbols, member_offset, read_image
from gputop_dist.probes.c10d.memory import ProcessMemory
from tests.support import images
from tests.support.jobs import PYTHON, Workplace, marked_line, torchrun
from tests.support.reading import SMALL_RING, check_history, dumped_fields, reader_of, truth_in

# Where NCCL's backends keep their count of collectives, from each release's headers or code.
NCCL_COUNTER = {4: 992, 5: 992, 6: 984, 7: 1152, 8: 992, 9: 1000, 10: 1000, 11: 1000, 12: 1040}
NCCL_COUNTER |= {13: 1040, 14: 1048, 15: 1048}
NCCL2_COUNTER = {15: 312, 16: 352}


@pytest.fixture(scope="module")
def build():
    """The job's torch: its minor version, counting from 2.0, and whether it has NCCL."""
    ask = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    package = Path(subprocess.check_output([PYTHON, "-c", ask], text=True).strip())
    major, minor = (package / "version.py").read_text().split("__version__ = '")[1].split(".")[:2]
    return int(minor) if major == "2" else -1, (package / "lib/libtorch_cuda.so").exists()


@pytest.fixture(scope="module")
def gloo_rank(tmp_path_factory, build):
    if build[0] < 4:
        pytest.skip("this torch has no registry of process groups")
    work = Workplace(tmp_path_factory.mktemp("gloo"))
    try:
        work.start(torchrun(2, "recorder.py", "gloo"), SMALL_RING)
        yield int(work.hear()), truth_in(work)
    finally:
        work.close()


def check_ring(pid, truth, name):
    wanted = [dumped_fields(entry) for entry in truth["dump"]["entries"]]
    check_history(reader_of(pid).read().history, wanted)
    if folder := os.environ.get("GPUTOP_DIST_TEST_CAPTURE"):
        release = ".".join(truth["version"].split(".")[:2])
        images.capture(pid, wanted, Path(folder), f"torch{release}-{name}")


@pytest.mark.parametrize("stripped", [False, True])
def test_gloo_groups(gloo_rank, stripped):
    state = reader_of(gloo_rank[0], stripped=stripped).read()
    found = [(g.name, g.backend, g.size, g.issued, g.p2p_count) for g in state.groups]
    assert state.rank == 0
    assert found == [("0", "gloo", 2, 76, 1), ("1", "gloo", 1, 38, 0), ("2", "gloo", 2, 37, 0)]
    assert state.groups[0].members == (0, 1)
    assert [group.members for group in state.groups[1:]] in ([(0,), (0, 1)], [None, None])


def test_gloo_ring(gloo_rank, build):
    if build[0] < 8:
        pytest.skip("gloo records from torch 2.8")
    check_ring(*gloo_rank, "gloo")
    assert [group.members for group in reader_of(gloo_rank[0]).read().groups[1:]] == [(0,), (0, 1)]


def test_gloo_ring_of_a_stripped_build(gloo_rank, build):
    if build[0] < 8:
        pytest.skip("gloo records from torch 2.8")
    pid, truth = gloo_rank
    history = reader_of(pid, stripped=True).read().history
    check_history(history, [dumped_fields(entry) for entry in truth["dump"]["entries"]])


def test_nccl_ring(work, build):
    if build[0] not in NCCL_COUNTER or not build[1]:
        pytest.skip("only CUDA builds of torch 2.4 to 2.15 have this backend: run `make matrix`")
    shim = Path(__file__).parent / "native/nccl_shim.cpp"
    work.start([PYTHON, "recorder.py", "nccl", shim], SMALL_RING)
    pid = int(work.hear())
    check_ring(pid, truth_in(work), "nccl")
    memory, library = ProcessMemory(pid), read_image(pid).libraries["cuda"]
    getter = elf.exported(memory, library.base, layouts.NCCL_SEQ_GETTER)
    assert member_offset(memory, getter) == NCCL_COUNTER[build[0]]


def test_nccl2_ring(work, build):
    if build[0] < 15:
        pytest.skip("nccl2 has its own recorder from torch 2.15: run `make matrix`")
    work.start([PYTHON, "recorder.py", "nccl2"], SMALL_RING)
    pid = int(work.hear())
    check_ring(pid, truth_in(work), "nccl2")
    getter = library_symbols(pid, "cuda", read_image(pid).libraries["cuda"])[
        layouts.NCCL2_SEQ_GETTER
    ]
    assert member_offset(ProcessMemory(pid), getter) == NCCL2_COUNTER[build[0]]


def test_no_wrong_entry_at_full_speed(work, build):
    if build[0] < 8:
        pytest.skip("gloo records from torch 2.8")
    work.start([PYTHON, "recorder.py", "full_speed"], {"TORCH_FR_BUFFER_SIZE": "200"})
    reader, seen = reader_of(int(work.hear())), set()
    broadcast = marked_line("recorder.py", "broadcast")
    while len(seen) < 5000:
        for entry in reader.read().history:
            step, operation = entry.seq - 1, entry.operation
            wanted = ("broadcast", "recorder.py", broadcast)
            if step % 2:
                wanted = ("all_reduce", f"made{step % 11}.py", 1 + step % 50)
            site = operation.site
            assert (operation.op, site.file.rpartition("/")[2], site.line) == wanted
            assert (entry.id, operation.shapes) == (step, ((1 + step % 97,),))
            seen.add(step)
