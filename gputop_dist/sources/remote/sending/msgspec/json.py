import json
from typing import Any

from .conversion import DecodeError, convert


def decode(data: bytes, type: Any) -> Any:
    try:
        return convert(json.loads(data), type)
    except ValueError as error:
        raise DecodeError(str(error)) from None


class Decoder:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def decode(self, data: bytes) -> Any:
        return decode(data, self._kind)
