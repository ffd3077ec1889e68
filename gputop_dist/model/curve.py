"""A figure over time, in a bounded space however long it is watched."""

import struct
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

Unit = Literal["bytes", "watts", "percent", "seconds", "number"]
Point = tuple[float, float, float]
"""Seconds since the curve began, and the lowest and highest value then."""

_POINT = struct.Struct("fff")
_MOST_BYTES = 240 * _POINT.size
_LARGEST = 3e38


class Curve(Struct, frozen=True, gc=False):
    label: str
    unit: Unit
    since: float
    low: float = 0.0
    high: float = 0.0
    """The latest. They differ where the figure is of many ranks or GPUs."""
    limit: float | None = None
    recent: bytes = b""
    whole: bytes = b""
    stretch: float = 1.0
    """The seconds that a point of `whole` stands for. It doubles whenever that is full."""

    def points(self, whole: bool) -> Iterator[Point]:
        return _POINT.iter_unpack(self.whole if whole else self.recent)

    def with_values(self, now: float, low: float, high: float, limit: float | None) -> "Curve":
        if not -_LARGEST < low <= high < _LARGEST:  # A loss may be nan or inf.
            return self
        at, whole, stretch = now - self.since, self.whole, self.stretch
        point = _POINT.pack(at, low, high)
        if whole and at - _POINT.unpack(whole[-_POINT.size :])[0] < stretch:
            whole = whole[: -_POINT.size] + _merged(whole[-_POINT.size :] + point)
        elif len(whole) < _MOST_BYTES:
            whole += point
        else:
            pair = 2 * _POINT.size
            pairs = (whole[start : start + pair] for start in range(0, len(whole), pair))
            whole, stretch = b"".join(map(_merged, pairs)) + point, 2 * stretch
        recent = self.recent[_POINT.size - _MOST_BYTES :] + point
        return Curve(self.label, self.unit, self.since, low, high, limit, recent, whole, stretch)


def _merged(pair: bytes) -> bytes:
    (at, low, high), (_, other_low, other_high) = _POINT.iter_unpack(pair)
    return _POINT.pack(at, min(low, other_low), max(high, other_high))


class Curves(Struct, frozen=True, gc=False):
    """Each by its label."""

    job: dict[str, Curve] = {}
    hosts: dict[str, dict[str, Curve]] = {}
    ranks: dict[int, dict[str, Curve]] = {}
