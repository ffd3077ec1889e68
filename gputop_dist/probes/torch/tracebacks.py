"""Turns the recorder's (code object, instruction) pairs into frames."""

import struct
from array import array

from gputop_dist.model.code import Frame
from gputop_dist.model.owners import Owner, owner
from gputop_dist.probes.collectives import Naming
from gputop_dist.probes.cpython.code import CodeObjects
from gputop_dist.probes.cpython.layouts import Release, code_layout
from gputop_dist.probes.memory.containers import vector_bytes
from gputop_dist.probes.memory.reading import Memory
from gputop_dist.probes.torch.layouts import TRACEBACK_FRAMES

_DEEPEST_STACK = 4096
"""Of a deeper one, both ends are read."""
_DEEPEST_BELIEVED = 1 << 20
PY_FRAME = struct.Struct("<Qi")
_FRAME_SIZE = 16
_BOUNDS = struct.Struct("<QQ")


class Tracebacks:
    """Resolves the tracebacks of one sample."""

    def __init__(self, memory: Memory, python: Release, naming: Naming) -> None:
        self._memory = memory
        self._needs_function = naming.needs_functions_of
        self._code = CodeObjects(memory, code_layout(python))
        self._frames: dict[tuple[int, int], Frame] = {}

    def raw(self, traceback: int) -> bytes:
        """Code addresses and instruction offsets, innermost first. Equal stacks are equal here."""
        if not traceback:
            return b""
        begin, end = _BOUNDS.unpack(self._memory.read(traceback + TRACEBACK_FRAMES, _BOUNDS.size))
        half = _FRAME_SIZE * _DEEPEST_STACK // 2
        if 2 * half < end - begin <= _FRAME_SIZE * _DEEPEST_BELIEVED:
            data = self._memory.read(begin, half) + self._memory.read(end - half, half)
        else:
            data = vector_bytes(self._memory, begin, end, _FRAME_SIZE, _DEEPEST_STACK)
        fields = array("I", data)
        del fields[3::4]  # Padding, which holds whatever was there before.
        return fields.tobytes()

    def resolve(self, raw: bytes) -> list[Frame]:
        pairs = list(PY_FRAME.iter_unpack(raw))
        for pair in pairs:
            if pair not in self._frames:
                self._frames[pair] = self._frame(*pair)
        return [self._frames[pair] for pair in pairs]

    def _frame(self, code: int, offset: int) -> Frame:
        file = self._code.file(code)
        if owner(file) is Owner.TORCH:
            # Never cited, so the line is not worth its reads.
            return Frame(file, 0, self._code.function(code) if self._needs_function(file) else "")
        return Frame(file, self._code.line(code, offset), self._code.function(code))
