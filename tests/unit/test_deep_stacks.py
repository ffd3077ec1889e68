"""A very deep stack keeps both its ends, and its site."""

import struct

from gputop_dist.model.code import Frame
from gputop_dist.model.owners import both_ends, confirms, site_of
from gputop_dist.probes.cpython.layouts import Release
from gputop_dist.probes.torch.layouts import TRACEBACK_FRAMES
from gputop_dist.probes.torch.tracebacks import PY_FRAME, Tracebacks
from gputop_dist.sources.local.rank import NAMING


def test_the_users_frame_is_kept_in_the_middle_of_a_frameworks():
    frames = [Frame("/site-packages/lightning/a.py", line, "f") for line in range(1000)]
    frames[400] = Frame("/a/train.py", 1, "step")
    kept = both_ends(frames)
    assert (kept[:150], kept[-50:]) == (tuple(frames[:150]), tuple(frames[-50:]))
    assert [frame.function for frame in kept[150:-50]] == [
        "250 more frames",
        "step",
        "549 more frames",
    ]
    assert site_of(kept) == frames[400]


def test_the_recorders_traceback_is_read_at_both_ends():
    class Memory:
        def read(self, address, size):
            if address == 4096 + TRACEBACK_FRAMES:
                return struct.pack("<QQ", 1 << 20, (1 << 20) + 16 * 9000)
            first = (address - (1 << 20)) // 16
            return b"".join(struct.pack("<Qi4x", first + at, 0) for at in range(size // 16))

    raw = list(PY_FRAME.iter_unpack(Tracebacks(Memory(), Release(11), NAMING).raw(4096)))
    assert (len(raw), raw[0][0], raw[-1][0]) == (4096, 0, 8999)


def test_two_reads_confirm_each_other_only_within_one_call():
    def stack(*places):
        return [Frame("/job/train.py", line, function) for function, line in places]

    read = stack(("spin", 5), ("main", 20))
    assert confirms(read, stack(("spin", 6), ("main", 20)))
    assert not confirms(read, stack(("spin", 6), ("main", 21)))
    assert not confirms(read, stack(("save", 9), ("main", 20)))
    assert not confirms(read, stack(("spin", 6)))
    assert not confirms(read, [])
