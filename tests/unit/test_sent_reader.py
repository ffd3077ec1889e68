"""The plain-Python msgspec of a reader that is sent, held against the real one."""

import contextlib
import io
import pickle
import subprocess
import sys
from itertools import islice

import msgspec
import pytest
from msgspec.structs import replace

from gputop_dist.sources.recording.reader import Recording
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.sending import msgspec as plain
from gputop_dist.sources.remote.sending.parcel import parcel
from gputop_dist.sources.wire.decoder import Decoder
from gputop_dist.sources.wire.encoder import Detail, Encoder
from gputop_dist.sources.wire.states.reader import ReportReader
from gputop_dist.sources.wire.states.reporter import Reporter
from gputop_dist.sources.wire.tables import Pool
from tests.support.golden import FOLDER
from tests.support.nodes import as_read, packed

ENCODE = """
import pickle, sys, types
sys.path.insert(0, sys.argv[1])
import msgspec
from gputop_dist.sources.wire.encoder import Detail, Encoder
from gputop_dist.sources.wire.states.reporter import Reporter
from gputop_dist.sources.wire.tables import Pool
# How the real one has pickled its structs.
sys.modules["msgspec._utils"] = types.SimpleNamespace(rebuild=lambda kind, own: kind(**own))
assert msgspec.__file__.startswith(sys.argv[1])
new = Encoder if sys.argv[2] == "samples" else lambda: Reporter(Pool(), 2.5)
streams = [(new(), snapshots) for snapshots in pickle.load(sys.stdin.buffer)]
sent = [[encoder.encode(s, lambda _: Detail()) for s in own] for encoder, own in streams]
pickle.dump(sent, sys.stdout.buffer)
"""


def some_snapshots(path):
    with contextlib.closing(Recording(path)) as recording:
        return [snapshot for _, snapshot in islice(recording.snapshots(0), 0, 12, 5)]


def decoded(messages, form):
    decoder = Decoder(Pool()) if form == "samples" else ReportReader(Pool(), "node")
    return [
        (packed(replace(own, ranks=())), list(map(comparable, own.ranks)))
        for own in map(decoder.decode, messages)
    ]


def comparable(sample):
    """A death holds a set, which each process packs in an order of its own."""
    state = as_read(sample.state)
    return packed((as_read(sample), state and replace(state, death=None))), state and state.death


@pytest.mark.parametrize("form", ["samples", "states"])
def test_recordings_of_real_jobs_come_through_as_with_the_real_one(tmp_path, form):
    stream = io.BytesIO(parcel())
    _, archive = (stream.read(int(stream.readline())) for _ in range(2))
    (tmp_path / "reader").write_bytes(archive)
    jobs = list(map(some_snapshots, sorted(FOLDER.glob("*.gputop"))))
    assert len(jobs) > 20
    command = [sys.executable, "-I", "-S", "-c", ENCODE, tmp_path / "reader", form]
    sent = pickle.loads(subprocess.check_output(command, input=pickle.dumps(jobs)))
    for snapshots, messages in zip(jobs, sent, strict=True):
        real = Encoder() if form == "samples" else Reporter(Pool(), 2.5)
        expected = [real.encode(snapshot, lambda _: Detail()) for snapshot in snapshots]
        assert decoded(messages, form) == decoded(expected, form)


def test_messagepack_both_ways():
    edges = [sign * 2**power + step for sign in (1, -1) for power in range(63) for step in (-1, 0)]
    values = [None, True, False, 0.1, 2**64 - 1, *edges]
    for size in (0, 15, 16, 31, 32, 255, 256, 70_000):
        values += ["é" * size, b"x" * size, [1] * size, {str(key): key for key in range(size)}]
    assert msgspec.msgpack.decode(plain.msgpack.encode(values)) == values
    assert plain.msgpack.Decoder(object).decode(msgspec.msgpack.encode(values)) == values
    with pytest.raises(plain.DecodeError):
        plain.msgpack.Decoder(object).decode(b"\x92\x01")


def test_a_long_reply_goes_in_lines_that_srun_does_not_cut():
    reply = protocol.Changes(True, bytes(range(256)) * 30)
    *pieces, last = protocol.in_pieces(protocol.line_of(reply)).splitlines()
    assert len(pieces) > 5 and max(map(len, pieces)) < 1000
    assert protocol.reply_in(protocol.joined(pieces, last)) == reply


def test_a_request_reaches_only_the_tasks_that_it_names():
    tasks = [*range(0, 40, 2), *range(100, 200)]
    line = protocol.addressed(tasks, b"@@x").rstrip()
    assert [task for task in range(300) if protocol.meant_for(task, line) == b"@@x"] == tasks
