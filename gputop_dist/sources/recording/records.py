"""The layout of a recording: a signature, then records that each carry their own checksum."""

import struct
import zlib
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

MAGIC = b"\x89gputop-dist\n"
SIGNATURE = struct.Struct(f"<{len(MAGIC)}sH")
"""The magic and the format's number."""
HEAD = struct.Struct("<IIcd")
"""The payload's length, a CRC-32 of all that follows it, the record's kind and its time."""
LARGEST_PAYLOAD = 64 << 20

ABOUT, KEY, DELTA, END = b"A", b"K", b"D", b"E"
"""A key sample starts a new stream of messages, so reading can begin there."""


class About(Struct):
    version: str = ""
    hang_after: Annotated[float, Meta(ge=0)] | None = None
    host: str = ""
    boot_id: str = ""


class Place(NamedTuple):
    offset: int
    length: int
    kind: bytes
    time: float


def pack(kind: bytes, time: float, payload: bytes) -> bytes:
    body = HEAD.pack(0, 0, kind, time)[8:] + payload
    return struct.pack("<II", len(payload), zlib.crc32(body)) + body
