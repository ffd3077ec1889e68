"""The memory reader against torch's own dump. `make matrix` runs these on every release."""

import pytest

from tests.support.environments import torch_release
from tests.support.jobs import PYTHON, Workplace, marked_line, torchrun, wait_until
from tests.support.ports import reserved_port
from tests.support.reading import (
    LARGE_RING,
    SMALL_RING,
    check_history,
    check_ring,
    dumped_fields,
    reader_of,
    truth_in,
)

needs_ring = pytest.mark.skipif(
    torch_release(PYTHON) < (2, 8), reason="gloo records from torch 2.8"
)


@pytest.fixture(scope="module")
def gloo_rank(tmp_path_factory):
    if torch_release(PYTHON) < (2, 4):
        pytest.skip("this torch has no registry of process groups")
    work = Workplace(tmp_path_factory.mktemp("gloo"))
    try:
        work.start(torchrun(2, "recorder.py", "gloo"), SMALL_RING)
        yield int(work.hear()), truth_in(work)
    finally:
        work.close()


@pytest.mark.parametrize("stripped", [False, True])
def test_gloo_groups(gloo_rank, stripped):
    state = reader_of(gloo_rank[0], stripped=stripped).read()
    found = [(g.name, g.backend, g.size, g.issued, g.p2p_count) for g in state.groups]
    assert state.rank == 0
    assert found == [("0", "gloo", 2, 76, 1), ("1", "gloo", 1, 38, 0), ("2", "gloo", 2, 37, 0)]
    assert state.groups[0].members == (0, 1)
    assert [group.members for group in state.groups[1:]] in ([(0,), (0, 1)], [None, None])


@pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="this torch has no registry")
def test_gloo_groups_have_work_until_all_calls_have_ended_in_any_order(work):
    work.start(torchrun(3, "recorder.py", "overtaken"))
    reader = reader_of(int(work.hear()))
    assert reader.read().groups[0].in_flight is True
    work.tell()
    work.hear()
    # A worker lets go of its call a moment after it has woken the caller.
    wait_until(lambda: reader.read().groups[0].in_flight is False)


@needs_ring
def test_gloo_ring(gloo_rank):
    check_ring(*gloo_rank, "gloo")
    assert [group.members for group in reader_of(gloo_rank[0]).read().groups[1:]] == [(0,), (0, 1)]


@needs_ring
def test_gloo_ring_that_is_not_yet_full(work):
    work.start(torchrun(2, "recorder.py", "gloo"), LARGE_RING)
    check_ring(int(work.hear()), truth_in(work), "gloo")


@needs_ring
def test_gloo_ring_of_a_stripped_build(gloo_rank):
    pid, truth = gloo_rank
    history = reader_of(pid, stripped=True).read().history
    check_history(history, [dumped_fields(entry) for entry in truth["dump"]["entries"]])


@needs_ring
def test_no_wrong_entry_at_full_speed(work):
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


@pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="this torch has no registry")
@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "{folder}/store"])
def test_the_address_of_the_store(work, address):
    address = address.format(port=reserved_port(), folder=work.folder)
    url = f"{'file' if address.startswith('/') else 'tcp'}://{address}"
    script = f"""if True:
        import signals, torch.distributed as dist
        dist.init_process_group("gloo", {url!r}, rank=0, world_size=1)
        dist.new_group([0])
        signals.say()
        signals.listen()
    """
    job = work.start([PYTHON, "-c", script])
    work.hear()
    assert reader_of(job.pid).store_address() == address
