"""The wire is derived from the model's types, so that a field is declared only there."""

import math
import subprocess
import sys
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from gputop_dist.model.code import Frame, Scope, Variable
from gputop_dist.model.collectives import Collective
from gputop_dist.model.profile import Profile, Steps
from gputop_dist.model.snapshot import Job, RankSample, Snapshot
from gputop_dist.model.stacks import Facts, Stack, Thread
from gputop_dist.sources.damage import BadMessage
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire.decoder import Decoder
from gputop_dist.sources.wire.encoder import Encoder
from gputop_dist.sources.wire.tables import TABLES
from tests.support import paces
from tests.support.nodes import messages_of, packed

JOB = Job(1, "python")
WITH_A_NEW_FIELD = """
from msgspec import Struct
from gputop_dist.model import snapshot
from gputop_dist.model.code import Frame
from gputop_dist.model.units import Time

class Novel(Struct, frozen=True):
    since: Time
    sites: dict[str, tuple[Frame | None, ...]]

class Snapshot(snapshot.Snapshot, frozen=True):
    novel: Novel | None = None

snapshot.Snapshot = Snapshot
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire import decoder, encoder

novel = Novel(10.0, {"here": (Frame("a.py", 1, "f"), None)})
data = encoder.Encoder(offset=5.0).encode(Snapshot(1.0, snapshot.Job(1, ""), novel=novel))
assert decoder.Decoder(Pool()).decode(data).novel == Novel(15.0, novel.sites)
print(protocol.VERSION)
"""


@pytest.fixture(scope="module")
def moving():
    return list(paces.snapshots(lambda *_: paces.usual(), 4, busy=0.5))


def with_frames(frames, scopes=()):
    thread = Thread("main", 1, True, frames, 1.0, facts=Facts(1.0, 1.0, scopes=scopes))
    stack = Stack(1, "python", False, 1.0, (thread,))
    return Snapshot(1.0, JOB, (RankSample(0, "a", 1.0, stacks=(stack,)),))


def test_a_new_field_travels_with_no_other_change_and_changes_the_version():
    version = subprocess.check_output([sys.executable, "-c", WITH_A_NEW_FIELD], text=True).strip()
    assert version.startswith(f"{protocol.NUMBER}.") and version != protocol.VERSION


def test_values_that_python_calls_equal_stay_apart():
    site, values = Frame("a.py", 1, "f"), (1, True, 1.0, math.nan, (1,), None)
    sent = with_frames((site,), (Scope(site, tuple(Variable("x", value) for value in values)),))
    assert packed(Decoder(Pool()).decode(Encoder().encode(sent))) == packed(sent)


def test_only_new_entries_are_sent_and_the_others_stay_the_same_objects(moving):
    (number,) = (at for at, table in enumerate(TABLES) if table.hint is Collective)
    *_, data = messages = messages_of(moving, brief=False)
    *_, before, last = (s.ranks[0].history for s in map(Decoder(Pool()).decode, messages))
    assert before and all(one is other for one, other in zip(before, last, strict=False))
    _, entries = msgspec.msgpack.decode(zlib.decompress(data))[1][number]
    assert 0 < len(entries) == 2 * (len(last) - len(before))


def test_the_monitor_lets_go_of_what_is_no_longer_used():
    encoder, decoder, held = Encoder(), Decoder(Pool()), []
    for line in range(300):
        decoder.decode(encoder.encode(with_frames((Frame("a.py", line, f"f{line}"),))))
        held.append(sum(map(len, decoder._rows)))
    assert held[10] < held[150] == held[-1]


def test_a_brief_messages_history_is_built_when_it_is_read_and_reads_as_the_tuple(moving):
    sent = moving[-1].ranks[0].history
    history = Decoder(Pool()).decode(Encoder().encode(moving[-1], True)).ranks[0].history
    assert (len(history), history.built) == (len(sent), None)
    assert (history == sent, history != sent, history != sent[1:]) == (True, False, True)
    assert (history[-2:], next(reversed(history))) == (sent[-2:], sent[-1])


def test_nodes_share_one_copy_of_frames_and_members(moving):
    pool, (data, *_) = Pool(), messages_of(moving[-1:], brief=True)
    one, other = (Decoder(pool).decode(data).ranks[0] for _ in range(2))
    assert one.history[0].operation is other.history[0].operation
    assert one.groups[0].members is other.groups[0].members


@pytest.mark.parametrize("is_brief", [False, True])
@pytest.mark.parametrize("time", [-1e10, 1e12, math.nan])
def test_an_absurd_time_is_refused_as_it_arrives(moving, time, is_brief):
    sample = moving[-1].ranks[0]
    for changes in (
        {"profile": Profile(time)},
        {"profile": Profile(1.0, steps=Steps(1, time, "optimizer", 1))},
        {"history": (replace(sample.history[0], created=time),)},
    ):
        data = Encoder().encode(Snapshot(1.0, JOB, (replace(sample, **changes),)), is_brief)
        with pytest.raises(BadMessage, match=r"Expected `float` [<>]="):
            Decoder(Pool()).decode(data)


@pytest.mark.parametrize("is_brief", [False, True])
def test_an_index_of_a_row_that_was_never_sent_is_refused(moving, is_brief):
    (data,), tried = messages_of(moving[-1:], is_brief), 0
    for number, table in enumerate(TABLES):
        for at, column in enumerate(table.columns):
            _, message = msgspec.msgpack.decode(zlib.decompress(data))
            if column.table is not None and message[number]:
                message[number][1][0][at] = [10_000] * 9 if column.is_many else 10_000
                tried += 1
                with pytest.raises(BadMessage, match="out of range"):
                    Decoder(Pool()).decode(
                        zlib.compress(msgspec.msgpack.encode((is_brief, message)))
                    )
    assert tried > 50
