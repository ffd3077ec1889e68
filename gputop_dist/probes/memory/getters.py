"""Learns where a C++ object keeps a member from the machine code of its getter."""

import re
import struct

from gputop_dist.probes.memory.reading import BadRead, Memory

# A load from `this`, which is in rdi or has been moved to rbx: mov eax/rax, [reg + disp32].
_MEMBER_LOAD = re.compile(rb"\x8b[\x87\x83](..\0\0)", re.DOTALL)


def member_offset(memory: Memory, getter: int | None) -> int | None:
    if getter is None:
        return None
    try:
        load = _MEMBER_LOAD.search(memory.read(getter, 32))
    except BadRead:
        return None
    return struct.unpack("<I", load[1])[0] if load else None
