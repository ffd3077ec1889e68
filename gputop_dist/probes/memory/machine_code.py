"""Reads a constant from a short function's machine code, such as a member's offset in a getter."""

from gputop_dist.probes.architecture import Decoder
from gputop_dist.probes.memory.reading import BadRead, Memory


def constant_in(memory: Memory, function: int | None, decode: Decoder) -> int | None:
    try:
        return decode(memory.read(function or 0, 32))
    except BadRead:
        return None
