"""The recording format: what goes in comes out, wherever the file is cut or damaged."""

import json
import os
import random
import struct
import zlib

import pytest
from msgspec.structs import replace

from gputop_dist.errors import UserError
from gputop_dist.monitor.history import History
from gputop_dist.monitor.outputs import broadcast
from gputop_dist.monitor.recording import RecordingOutput
from gputop_dist.monitor.replay import Replay
from gputop_dist.report.document import dump
from gputop_dist.report.json_report import json_line
from gputop_dist.sources.recording import records, store
from gputop_dist.sources.recording.reader import Recording
from gputop_dist.sources.recording.writer import Recorder
from gputop_dist.sources.wire.decoder import BadMessage, Decoder
from gputop_dist.sources.wire.encoder import Detail, Encoder
from gputop_dist.sources.wire.tables import Pool
from tests.support.damage import damaged
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation
from tests.support.tool import cited, gist, once, refusal, tool


def snapshots(fault="skip", count=12, **modes):
    program = parallel_job("nccl", 3, 1, 2, rounds=40, **modes)
    assert inject(program, fault, 1, 183)
    simulation = Simulation(program)
    return [simulation.snapshot(START + 0.5 + 0.7 * step) for step in range(count)]


def record(path, taken, **options):
    output = RecordingOutput(Recorder(path, None, **options))
    views = list(map(History(None).view_of, taken))
    broadcast(views, [output])
    output.close()
    assert output.problem is None
    return views


def replayed(path):
    recording = Recording(path)
    try:
        return [view for _, view in Replay(recording, None).all_views()]
    finally:
        recording.close()


@pytest.mark.parametrize("modes", [{}, {"batched": True}, {"blocking_wait": True}])
@pytest.mark.parametrize("fault", ["skip", "extra", "stopped"])
def test_a_replay_gives_the_verdicts_that_were_given_live(tmp_path, fault, modes):
    live = record(tmp_path / "r", snapshots(fault, **modes))
    again = replayed(tmp_path / "r")
    assert [(v.verdict.identity, v.explanation.summary, v.verdict.sites) for v in again] == [
        (v.verdict.identity, v.explanation.summary, v.verdict.sites) for v in live
    ]
    assert live[-1].verdict.status == "hung" or modes


def test_the_wire_keeps_every_field():
    def rounded(sample):
        def micro(time):
            return time and round(time * 1e6)

        history = [
            replace(e, created=micro(e.created), completed=micro(e.completed))
            for e in sample.history
        ]
        return replace(
            sample,
            seen_at=micro(sample.seen_at),
            still_since=micro(sample.still_since),
            history=history,
        )

    encoder, decoder = Encoder(), Decoder(Pool())
    for sent in snapshots(batched=True):
        got = decoder.decode(encoder.encode(sent, lambda _: Detail()))
        assert replace(got, ranks=()) == replace(sent, ranks=())
        assert list(map(rounded, got.ranks)) == list(map(rounded, sent.ranks))


def test_a_file_cut_at_any_byte_opens_up_to_its_last_whole_sample(tmp_path):
    record(tmp_path / "whole", snapshots(count=3))
    data, recording = (tmp_path / "whole").read_bytes(), Recording(tmp_path / "whole")
    ends = [place.offset + records.HEAD.size + place.length for place in recording.samples]
    recording.close()
    for length in range(len(data)):
        (tmp_path / "cut").write_bytes(data[:length])
        if length < ends[0]:
            with pytest.raises(UserError, match="holds no whole sample"):
                Recording(tmp_path / "cut")
            continue
        cut = Recording(tmp_path / "cut")
        assert (len(cut.samples), cut.is_complete) == (sum(end <= length for end in ends), False)
        if length % 97 == 0:
            assert len(list(cut.snapshots())) == len(cut.samples)
        cut.close()


def test_a_power_cut_leaves_zeros_and_another_boot(tmp_path, monkeypatch):
    monkeypatch.setattr("gputop_dist.sources.recording.writer.boot_id", lambda: "an earlier boot")
    taken = snapshots(count=3)
    host = replace(taken[-1].hosts[0], memory_used=60 << 30, memory_limit=64 << 30)
    record(tmp_path / "r", [replace(snapshot, hosts=(host,)) for snapshot in taken])
    (tmp_path / "r").write_bytes((tmp_path / "r").read_bytes()[:-40] + bytes(4096))
    (finding,) = once("replay", tmp_path / "r")[1]["findings"]
    assert "just stops" in finding["summary"] and "60.0/64 GiB" in finding["summary"]
    assert finding["summary"].endswith("The host has rebooted since.")


def test_a_recording_stays_within_its_size_by_dropping_the_oldest(tmp_path):
    taken = snapshots(count=100)
    record(tmp_path / "r", taken, largest=60_000)
    views = replayed(tmp_path / "r")
    assert (tmp_path / "r").stat().st_size <= 60_000 and list(tmp_path.iterdir()) == [
        tmp_path / "r"
    ]
    assert 1 < len(views) < len(taken) and views[-1].snapshot.time == taken[-1].time
    assert views[-1].verdict.status == "hung"


def test_the_store_drops_only_old_files(tmp_path):
    for name, age in (("run-a.log", 9e5), ("run-b.gputop", 8e5), ("run-c.log", 0), ("mine", 9e5)):
        (tmp_path / name).write_bytes(bytes(100))
        modified = (tmp_path / name).stat().st_mtime - age
        os.utime(tmp_path / name, (modified, modified))
    store.drop_oldest(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "run-b.gputop", "run-c.log"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (records.SIGNATURE.pack(records.MAGIC, 2), "upgrade gputop-dist"),
        (
            records.SIGNATURE.pack(records.MAGIC, 1) + records.HEAD.pack(2**32 - 1, 0, b"K", 0),
            "claims a record",
        ),
        (b"\x89PNG\r\n", "not a flight recorder dump"),
    ],
)
def test_a_newer_absurd_or_foreign_file_is_refused(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert words in refusal("replay", tmp_path / "file")


def test_damage_to_the_file_never_shows_a_wrong_number(tmp_path):
    record(tmp_path / "whole", snapshots(count=6))
    data, rng = (tmp_path / "whole").read_bytes(), random.Random(2)
    right, opened = [view.snapshot for view in replayed(tmp_path / "whole")], 0
    for _ in range(150):
        (tmp_path / "bad").write_bytes(damaged(data, rng))
        try:
            views = replayed(tmp_path / "bad")
        except UserError:
            continue
        opened += 1
        assert [view.snapshot for view in views] == right[: len(views)]
    assert opened > 50


def test_damage_behind_the_checksum_never_raises():
    encoder, rng, decoded = Encoder(), random.Random(3), 0
    message = encoder.encode(snapshots()[-1], lambda _: Detail(6))
    plain = zlib.decompressobj().decompress(message)
    for _ in range(1500):
        try:
            snapshot = Decoder(Pool()).decode(zlib.compress(damaged(plain, rng)))
        except BadMessage:
            continue
        decoded += 1
        view = History(None).view_of(snapshot)
        assert dump(view) and json.loads(json_line(view, whole=True))
    assert decoded > 100


def test_format_1_opens_in_every_release(data):
    """A real run of `demo mismatch`, with its paths shortened. This file must never be changed."""
    path = data / "format-1.gputop"
    assert struct.unpack_from("<H", path.read_bytes(), len(records.MAGIC)) == (1,)
    reports = [json.loads(line) for line in tool("replay", path, "--json").stdout.splitlines()]
    statuses = list(dict.fromkeys(report["verdict"]["status"] for report in reports))
    assert (len(reports), statuses) == (30, ["starting", "healthy", "hung"])
    assert (gist(reports[-1]), cited(reports[-1])) == (("hung", "mismatch", [3]), [21, 9])
    assert reports[-1] == once("replay", path)[1]
