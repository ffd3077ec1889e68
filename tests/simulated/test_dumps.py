"""`replay` on PyTorch's own dumps: real ones of gloo, and generated ones of NCCL."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest

from gputop_dist.errors import UserError
from gputop_dist.monitor.replay import Still
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.sources.dumps.snapshot import read_dumps
from tests.support.dumps import write_dumps, write_full_dumps
from tests.support.tool import gist, once, refusal, tool


@pytest.mark.parametrize("only_unfinished", [False, True])
@pytest.mark.parametrize("encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()])
@pytest.mark.parametrize(("fault", "kind"), [("lock", "absent"), ("device", "device")])
def test_every_guilty_rank_is_found(tmp_path, fault, kind, encode, only_unfinished):
    write_dumps(tmp_path, [(fault, 4), (fault, 7)], encode, only_unfinished)
    assert Still(*read_dumps([tmp_path])).view.verdict.identity == ("hung", kind, (4, 7))


def test_a_missing_file_is_evidence(tmp_path):
    write_dumps(tmp_path, [("lock", 5)])
    (tmp_path / "trace_5").unlink()
    status, report = once("replay", *tmp_path.iterdir())
    assert (status, gist(report), report["job"]["unseen_ranks"]) == (
        3,
        ("hung", "absent", [5]),
        [5],
    )


def test_one_file_of_many_blames_nobody(tmp_path):
    write_dumps(tmp_path, [("lock", 5)])
    status, report = once("replay", tmp_path / "trace_0")
    assert (status, gist(report)) == (5, ("unknown", None, []))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_never_runs_code(tmp_path):
    (tmp_path / "trace_0").write_bytes(pickle.dumps({"pg_config": Payload(str(tmp_path / "ran"))}))
    assert "dump (it asks for the Python object posix.mkdir)" in refusal("replay", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content", [b"", b"hello", b'{"version": 1}', pickle.dumps([1]), b"\x80\x02Nr\xff\xff\xff\x7f."]
)
def test_a_foreign_file_is_named(tmp_path, content):
    write_dumps(tmp_path, [])
    (tmp_path / "trace_3").write_bytes(content)
    assert f"{tmp_path}/trace_3" in refusal("replay", tmp_path)


def culprits(*paths):
    view = Still(*read_dumps(paths)).view
    assert view.assessment.findings == ()
    return view.verdict.identity


HANG = ("hung", "absent", (5,))


@pytest.fixture
def clean(tmp_path):
    write_dumps(tmp_path / "clean", [("lock", 5)], only_unfinished=True)
    return tmp_path / "clean"


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".pkl.bz2", bz2), (".xz", lzma)])
def test_compressed_dumps_even_beside_their_originals(clean, tmp_path, suffix, module):
    (tmp_path / "packed").mkdir()
    for path in clean.iterdir():
        (tmp_path / "packed" / (path.name + suffix)).write_bytes(module.compress(path.read_bytes()))
    assert culprits(tmp_path / "packed") == culprits(tmp_path) == HANG


@pytest.mark.parametrize("form", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_archives_are_read_in_place_also_one_for_each_node_inside_another(clean, tmp_path, form):
    whole = shutil.make_archive(tmp_path / "whole", form, tmp_path, "clean")
    for rank in range(8):
        os.renames(clean / f"trace_{rank}", tmp_path / f"node{rank // 4}/dumps/trace_{rank}")
    nodes = [tmp_path / "node0", tmp_path / "node1"]
    for node in nodes:
        shutil.make_archive(tmp_path / "nodes" / node.name, form, node)
    (tmp_path / "nodes/._node0.tar.gz").write_bytes(b"\0\5\x16\7")
    outer = shutil.make_archive(tmp_path / "outer", "gztar", tmp_path / "nodes")
    before = sorted(tmp_path.rglob("*"))
    for paths in ([Path(whole)], nodes, [tmp_path / "nodes"], [Path(outer)]):
        assert culprits(*paths) == HANG
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    write_dumps(tmp_path, [("lock", 5)], lambda dump: json.dumps(dump, indent=1).encode(encoding))
    assert culprits(tmp_path) == HANG


def test_other_files_are_passed_over(clean):
    strays = {
        "train.log.1": b"step 1",
        "train.log.2.gz": b"\x1f\x8b cut",
        "config_v9.json": b'{"version": "1", "entries": []}',
        "._trace_3": b"\0\5\x16\7",
        "batch_12.pkl": pickle.dumps([1]),
        "model_step_50": b"PK\3\4",
        "notes.txt": b"",
    }
    for name, content in strays.items():
        (clean / name).write_bytes(content)
    os.mkfifo(clean / "pipe_9")
    (clean / "loop").symlink_to(clean)
    assert culprits(clean) == culprits(*clean.iterdir()) == HANG


@pytest.mark.parametrize("form", ["tar", "gztar", "zip"])
@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_cut_archive_is_refused_and_blames_no_rank(clean, tmp_path, form, share):
    path = Path(shutil.make_archive(tmp_path / "cut", form, clean))
    size = int(path.stat().st_size * share)
    os.truncate(path, size - size % 512 if form == "tar" else size)
    with pytest.raises(UserError, match=r"cut\..* cannot be unpacked"):
        read_dumps([path])


@pytest.mark.slow
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, data):
    nested = b"\x80\x02}X\t\0\0\0pg_config)" + b"s)" + b"\x85" * 10**6 + b"K\x01s."
    huge = tarfile.TarInfo("a")
    huge.size = 1 << 40
    files = {
        "dumps.tar.zst": (b"\x28\xb5\x2f\xfd", "packed with zstd"),
        "run.gputop.gz": (gzip.compress((data / "format-1.gputop").read_bytes()), "unpack it"),
        "deep_0": (nested, "deep_0 is damaged"),
        "huge.tar": (huge.tobuf(tarfile.GNU_FORMAT), "unpacks to over 256 GiB"),
        "bomb_0.gz": (
            gzip.compress(b'{"pg_config"') + gzip.compress(b" " * 2**20) * 513,
            "512 MiB",
        ),
    }
    for name, (content, words) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=words):
            read_dumps([tmp_path / name])


def moved(path, seconds):
    dump = pickle.loads(path.read_bytes())
    for entry in dump["entries"]:
        entry["time_created_ns"] += int(seconds * 1e9)
        entry["time_discovered_completed_ns"] = entry["time_created_ns"] * entry["retired"]
    path.write_bytes(pickle.dumps(dump))


@pytest.mark.parametrize(("seconds", "only_unfinished"), [(8 * 3600, True), (40, False)])
def test_dumps_of_an_earlier_run_are_left_out_and_named(tmp_path, seconds, only_unfinished):
    """The stuck rank wrote no dump this time, so its old one is still there."""
    write_dumps(tmp_path / "old", [("lock", 2)], only_unfinished=only_unfinished)
    write_dumps(tmp_path / "new", [("lock", 5)], only_unfinished=only_unfinished)
    moved(tmp_path / "old/trace_5", -seconds)
    (tmp_path / "old/trace_5").replace(tmp_path / "new/trace_5")
    view = Still(*read_dumps([tmp_path / "new"])).view
    (finding,) = view.assessment.findings
    assert (view.verdict.identity, finding.kind, finding.ranks) == (HANG, "stale_dumps", (5,))
    assert f"{tmp_path}/new/trace_5" in finding_text(finding)


def test_a_clock_that_is_off_or_a_late_call_makes_no_other_run(clean, tmp_path):
    moved(clean / "trace_1", 500)
    write_dumps(tmp_path / "whole", [("lock", 5)])
    moved(tmp_path / "whole/trace_1", -3)
    assert culprits(clean) == culprits(tmp_path / "whole") == HANG


@pytest.mark.slow
def test_full_dumps_are_reduced_as_they_are_read(tmp_path):
    """Whole, these would take 340 MB."""
    write_full_dumps(tmp_path, 48)
    status, report = once("replay", tmp_path, prefix=["prlimit", f"--as={150 << 20}"])
    assert (status, gist(report)) == (3, ("hung", "absent", [5]))


def one_call(folder, rank, **entry):
    usual = {"record_id": 0, "process_group": ("0", "default_pg"), "collective_seq_id": 5}
    usual |= {"profiling_name": "nccl:all_reduce", "time_created_ns": 10**18}
    dump = {
        "version": "2.10",
        "pg_config": {"0": {"ranks": "[0, 1, 2]"}},
        "entries": [usual | entry],
    }
    (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump))
    return dump


@pytest.mark.parametrize(
    ("is_timed", "kind", "ranks"), [(True, "device", (1,)), (False, "transport", ())]
)
def test_a_kernel_that_never_started(tmp_path, is_timed, kind, ranks):
    for rank in range(3):
        dump = one_call(
            tmp_path, rank, record_id=1, state="started" if is_timed and rank != 1 else "scheduled"
        )
        earlier = {"record_id": 0, "collective_seq_id": 4, "retired": True, "state": "completed"}
        earlier["time_discovered_started_ns"] = 10**18 if is_timed else 0
        dump["entries"].insert(0, dump["entries"][0] | earlier)
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(dump))
    assert Still(*read_dumps([tmp_path])).view.verdict.identity == ("hung", kind, ranks)


def test_a_status_that_a_transfer_may_have_written_is_not_taken_for_a_collectives(tmp_path):
    for rank in range(3):
        dump = one_call(tmp_path, rank, p2p_seq_id=5)
    # Its ring has lost this group's entries, and its fifth send was the last thing to finish.
    dump |= {
        "entries": [],
        "pg_status": {0: {"last_completed_collective": 5, "last_enqueued_collective": 5}},
    }
    (tmp_path / "trace_2").write_bytes(pickle.dumps(dump))
    assert Still(*read_dumps([tmp_path])).view.verdict.identity == ("hung", "absent", (2,))


def test_dump_prints_them_for_a_ticket(tmp_path):
    write_dumps(tmp_path, [("lock", 5)])
    done = tool("dump", *tmp_path.iterdir())
    assert (done.returncode, "HUNG (absent)" in done.stdout) == (3, True)
    assert "== Collectives ==" in done.stdout and "== Stacks ==" not in done.stdout
    report = json.loads(tool("dump", tmp_path, "--json").stdout)
    assert gist(report) == ("hung", "absent", [5]) and report["ranks"][0]["recent_collectives"]
