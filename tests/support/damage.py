"""Seeded damage for the readers' tests."""

import os
import random

_FACTOR = int(os.environ.get("GPUTOP_DIST_FUZZ_FACTOR", "1"))
_FIRST_SEED = int(os.environ.get("GPUTOP_DIST_FUZZ_SEED", "0"))


def rounds(count):
    """A generator for each round. A failure shows the seed of its own as its last output."""
    for seed in range(_FIRST_SEED, _FIRST_SEED + count * _FACTOR):
        print("seed", seed)
        yield random.Random(seed)


def damaged(data, rng):
    copy = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at, length = rng.randrange(len(copy)), rng.choice((1, 1, 2, 8))
        fill = rng.choice((rng.randbytes(length), bytes(length), b"\xff" * length))
        copy[at : at + length] = fill[: len(copy) - at]
    return copy


def mangled(data, rng):
    """Also as disks and transfers do it: cut, or with a stretch zeroed, lost or repeated."""
    at, length = rng.randrange(len(data)), rng.choice((1, 64, 512))
    head, part, tail = data[:at], data[at : at + length], data[at + length :]
    ways = head, head + bytes(len(part)) + tail, head + tail, head + part + part + tail
    return bytes(rng.choice((*ways, damaged(data, rng), damaged(data, rng))))
