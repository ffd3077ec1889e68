"""Seeded damage for the readers' tests."""


def damaged(data, rng):
    copy = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at, length = rng.randrange(len(copy)), rng.choice((1, 1, 2, 8))
        fill = rng.choice((rng.randbytes(length), bytes(length), b"\xff" * length))
        copy[at : at + length] = fill[: len(copy) - at]
    return copy
