"""MessagePack (github.com/msgpack/msgpack, spec.md), without its extension types."""

import enum
import io
import struct
from typing import Any

from .conversion import DecodeError, convert, shallow
from .structs import Struct

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# By the first byte: what it is, and the format of its length.
_SIZED: dict[int, tuple[type, str]] = {
    **{0xC4 + at: (bytes, size) for at, size in enumerate("BHI")},
    **{0xD9 + at: (str, size) for at, size in enumerate("BHI")},
    **{0xDC + at: (list, size) for at, size in enumerate("HI")},
    **{0xDE + at: (dict, size) for at, size in enumerate("HI")},
}


def encode(value: object) -> bytes:
    parts: list[bytes] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: object, parts: list[bytes]) -> None:
    """Only the shortest and the longest form of each are used. zlib takes out the difference."""
    if isinstance(value, Struct):
        value = shallow(value)
    elif isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, bool):
        parts.append(b"\xc0" if value is None else b"\xc3" if value else b"\xc2")
    elif isinstance(value, int) and -32 <= value < 128:
        parts.append(struct.pack(">b", value))
    elif isinstance(value, int):
        parts.append(
            struct.pack(">Bq", 0xD3, value) if value < 0 else struct.pack(">BQ", 0xCF, value)
        )
    elif isinstance(value, float):
        parts.append(struct.pack(">Bd", 0xCB, value))
    elif isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        parts += struct.pack(">BI", 0xDB if isinstance(value, str) else 0xC6, len(data)), data
    elif isinstance(value, dict):
        parts.append(struct.pack(">BI", 0xDF, len(value)))
        for key, item in value.items():
            _write(key, parts)
            _write(item, parts)
    elif isinstance(value, list | tuple | frozenset):
        count = len(value)
        parts.append(bytes([0x90 + count]) if count < 16 else struct.pack(">BI", 0xDD, count))
        for item in value:
            _write(item, parts)
    else:
        raise TypeError(f"{type(value)} cannot be encoded")


class Decoder:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def decode(self, data: bytes) -> Any:
        try:
            return convert(_read(io.BytesIO(data)), self._kind)
        except (struct.error, ValueError, LookupError, TypeError) as error:
            raise DecodeError(str(error)) from None


def _number(stream: io.BytesIO, form: str) -> Any:
    return struct.unpack(f">{form}", stream.read(struct.calcsize(f">{form}")))[0]


def _read(stream: io.BytesIO) -> Any:
    first = _number(stream, "B")
    if first < 0x80 or first >= 0xE0:
        return first if first < 0x80 else first - 0x100
    if first in _CONSTANTS:
        return _CONSTANTS[first]
    if first in _NUMBERS:
        return _number(stream, _NUMBERS[first])
    kind: type
    if first < 0xA0:
        kind, count = dict if first < 0x90 else list, first & 0xF
    elif first < 0xC0:
        kind, count = str, first & 0x1F
    else:
        kind, count = _SIZED[first][0], _number(stream, _SIZED[first][1])
    if kind is dict:
        return {_read(stream): _read(stream) for _ in range(count)}
    if kind is list:
        return [_read(stream) for _ in range(count)]
    return stream.read(count).decode() if kind is str else stream.read(count)
