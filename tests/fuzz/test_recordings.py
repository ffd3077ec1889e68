"""Damage to a recording's file, and to its samples behind their checksums."""

import contextlib
import json
import zlib

import pytest

from gputop_dist.errors import UserError
from gputop_dist.monitor.history import History
from gputop_dist.report.document import dump
from gputop_dist.report.json_report import json_line
from gputop_dist.report.profile import profile_lines
from gputop_dist.sources.damage import BadMessage
from gputop_dist.sources.recording import records
from gputop_dist.sources.recording.format.decoder import Decoder
from gputop_dist.sources.recording.format.encoder import Encoder
from gputop_dist.sources.recording.reader import Recording
from tests.support import paces
from tests.support.damage import damaged, mangled, rounds
from tests.support.recordings import record, snapshots


def test_damage_shows_no_wrong_sample_and_hides_no_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr("gputop_dist.sources.recording.writer._SAMPLES_A_KEY", 2)
    record(tmp_path / "whole", snapshots(count=6))
    data = (tmp_path / "whole").read_bytes()
    with contextlib.closing(Recording(tmp_path / "whole")) as whole:
        right = {snapshot.time: snapshot for _, snapshot in whole.snapshots()}
    keys = {
        place.time: data[place.offset :][: records.HEAD.size + place.length]
        for place in whole.samples
        if place.kind == records.KEY
    }
    for rng in rounds(150):
        (tmp_path / "bad.gputop").write_bytes(bad := mangled(data, rng))
        intact = {time for time, key in keys.items() if key in bad}
        try:
            recording = Recording(tmp_path / "bad.gputop")
        except UserError as error:
            assert not intact or "has format" in error.problem
            continue
        with contextlib.closing(recording):
            found = {snapshot.time: snapshot for _, snapshot in recording.snapshots()}
        assert found.items() <= right.items() and intact <= found.keys()
        assert found == right or recording.is_damaged or not recording.is_complete


@pytest.mark.parametrize("with_profiles", [False, True])
def test_damage_behind_the_checksum_never_raises(with_profiles):
    taken = list(paces.snapshots(lambda *_: paces.usual(), 6, busy=0.5))[2::2]
    taken = taken if with_profiles else snapshots()[-2:]
    encoder, unpacker, decoded = Encoder(), zlib.decompressobj(), 0
    messages = [encoder.encode(snapshot, is_whole=False) for snapshot in taken]
    plain = list(map(unpacker.decompress, messages))
    for rng in rounds(500):
        packer, decoder, history = zlib.compressobj(), Decoder(), History(None)
        chosen = rng.choice(plain)
        with contextlib.suppress(BadMessage):
            for message in plain:
                packed = packer.compress(damaged(message, rng) if message is chosen else message)
                view = history.view_of(decoder.decode(packed + packer.flush(zlib.Z_SYNC_FLUSH)))
            decoded += 1
            assert profile_lines(view, 80, [0], True, False)
            assert dump(view) and json.loads(json_line(view, whole=True))
    assert decoded > 30
