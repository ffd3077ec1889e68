"""The plain-Python msgspec of a reader that is sent, held against the real one."""

import contextlib
import io
import pickle
import subprocess
import sys
from itertools import islice

import msgspec
import pytest

from gputop_dist.sources.recording.reader import Recording
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.sending import msgspec as plain
from gputop_dist.sources.remote.sending.parcel import parcel
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire.decoder import Decoder
from tests.support.golden import FOLDER
from tests.support.nodes import messages_of, packed

SEND = """
import pickle, sys, types
sys.path.insert(0, sys.argv[1])
import msgspec
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.sampler import Sampler
assert msgspec.__file__.startswith(sys.argv[1])

def messages_of(snapshots, brief):
    source = types.SimpleNamespace(sample=iter(snapshots).__next__, request_history=len)
    count = len(snapshots)
    asked = (protocol.Sample(not at, brief, offset=2.5, host="node") for at in range(count))
    return [reply.data for reply in map(Sampler(source).answer, asked)]

sent = [messages_of(*job) for job in pickle.load(sys.stdin.buffer)]
pickle.dump((protocol.VERSION, sent), sys.stdout.buffer)
"""


def some_snapshots(path):
    with contextlib.closing(Recording(path)) as recording:
        return [snapshot for _, snapshot in islice(recording.snapshots(0), 0, 12, 5)]


def decoded(messages):
    return list(map(packed, map(Decoder(Pool()).decode, messages)))


@pytest.mark.slow
@pytest.mark.parametrize("brief", [False, True])
def test_recordings_of_real_jobs_come_through_as_with_the_real_one(tmp_path, brief):
    stream = io.BytesIO(parcel())
    _, archive = (stream.read(int(stream.readline())) for _ in range(2))
    (tmp_path / "reader").write_bytes(archive)
    jobs = [(some_snapshots(path), brief) for path in sorted(FOLDER.glob("*.gputop"))]
    assert len(jobs) > 20
    command = [sys.executable, "-I", "-S", "-c", SEND, tmp_path / "reader"]
    version, sent = pickle.loads(subprocess.check_output(command, input=pickle.dumps(jobs)))
    assert version == protocol.VERSION
    for job, messages in zip(jobs, sent, strict=True):
        assert decoded(messages) == decoded(messages_of(*job))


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
