"""What cannot be read or done, why, and what to do about it."""

from msgspec import Struct


class Unavailable(Struct, frozen=True, gc=False):
    source: str
    reason: str
    remedy: str
