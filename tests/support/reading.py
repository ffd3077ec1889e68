"""Reads a test job's recorder, and holds what was read against torch's own dump."""

import pickle
from functools import cache

from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.torch.image import local_symbol, read_image
from tests.support import images
from tests.support.tool import capture_folder

RING_SIZE = 64
SMALL_RING = dict.fromkeys(("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"), str(RING_SIZE))
LARGE_RING = dict.fromkeys(SMALL_RING, "2000")
_DTYPES = {"Float": "float32", "Long": "int64", "Half": "float16", "Byte": "uint8"}
_OPS = {"all_reduce_barrier": "barrier", "_all_gather_base": "all_gather_into_tensor"}


def reader_of(pid, memory=None, stripped=False):
    image = read_image(ProcessMemory(pid))

    @cache
    def symbols(role, name):
        return None if stripped else local_symbol(pid, image, role, name)

    return images.Reader(memory or ProcessMemory(pid), image, symbols)


def truth_in(work):
    return pickle.loads((work.folder / "truth.pickle").read_bytes())


def fields_of(entry):
    operation = entry.operation
    return {
        "record": entry.id % (1 << 40),
        "name": f"{operation.backend}:{operation.op}",
        "group": operation.group,
        "seq": entry.seq,
        "p2p_seq": entry.p2p_seq,
        "created": entry.created,
        "retired": entry.retired,
        "shapes": [list(shape) for shape in operation.shapes],
        "dtypes": list(operation.dtypes),
        "timeout": operation.timeout,
        "path": [[f.file.rpartition("/")[2], f.line, f.function] for f in operation.path],
    }


def dumped_fields(entry):
    backend, _, op = entry["profiling_name"].split()[0].partition(":")
    fields = {
        "record": entry["record_id"],
        "name": f"{backend}:{_OPS.get(op, op)}",
        "group": entry["process_group"][0],
        "seq": entry["collective_seq_id"],
        "p2p_seq": entry["p2p_seq_id"],
        "created": entry["time_created_ns"] / 1e9,
        "retired": entry["retired"],
        "shapes": [list(shape) for shape in entry["input_sizes"]],
        "dtypes": [_DTYPES[dtype] for dtype in entry["input_dtypes"]],
        "timeout": entry["timeout_ms"] / 1e3 if "timeout_ms" in entry else None,
    }
    if "frames" in entry:
        own = [frame for frame in entry["frames"] if frame["filename"].endswith("recorder.py")]
        # Before torch 2.6 a barrier is recorded as the all_reduce that it is made of.
        if any(frame["name"] == "barrier" for frame in entry["frames"]):
            fields["name"] = f"{backend}:barrier"
        fields["path"] = [["recorder.py", frame["line"], frame["name"]] for frame in own]
    return fields


def check_history(history, wanted):
    """The slot that would be written next is never trusted, so a full ring lacks its oldest."""
    assert len(wanted) >= RING_SIZE
    kept = wanted[1:] if len(wanted) == RING_SIZE else wanted
    found = [fields_of(entry) for entry in history]
    assert [{name: row[name] for name in wanted[0]} for row in found] == kept


def check_ring(pid, truth, backend):
    wanted = [dumped_fields(entry) for entry in truth["dump"]["entries"]]
    if folder := capture_folder():
        release = ".".join(truth["version"].split(".")[:2])
        filling = "" if len(wanted) == RING_SIZE else "-filling"
        images.capture(pid, wanted, folder, f"torch{release}-{backend}{filling}")
    check_history(images.whole_history(reader_of(pid)), wanted)


def stats_as_read(stats):
    names = "allocated_bytes.all.current", "reserved_bytes.all.current", "allocated_bytes.all.peak"
    return [stats[name] for name in (*names, "num_alloc_retries", "num_ooms")]


def check_allocator(reader, stats):
    (found,) = reader.read()
    assert [
        found.allocated,
        found.reserved,
        found.peak_allocated,
        found.retries,
        found.ooms,
    ] == stats
    assert found.ooms == 1 and found.reserved > found.allocated + (100 << 20)


def check_work_in_hand(group):
    """Of rank 0 of the job `ahead`, whose fourth and fifth calls are pending."""
    assert (group.issued, group.in_flight, group.oldest.seq) == (5, True, 4)
    if group.backend == "nccl":
        assert (group.oldest.op, group.oldest.elements) == ("all_reduce", 6)
    else:
        assert group.oldest.has_started
