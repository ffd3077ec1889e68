"""Only the places of a thread's frames, cheaply enough to read them many times a second."""

import struct
from operator import itemgetter

from gputop_dist.model.code import Frame
from gputop_dist.probes.cpython.frames import position_in
from gputop_dist.probes.cpython.runtime import FRAME_HEAD, Runtime, ThreadState
from gputop_dist.probes.memory.reading import BadRead

_PAGE = 4096
_DEEPEST_STACK = 2048


class Walker:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        layout = runtime.objects.layout
        fields = {
            layout.frame_code: "Q",
            layout.frame_instruction: "i" if layout.minor == 10 else "Q",
            layout.frame_previous: "Q",
        }
        offsets, form = sorted(fields), "<"
        for offset in offsets:
            form += f"{offset - struct.calcsize(form)}x{fields[offset]}"
        self._unpack = struct.Struct(form).unpack_from
        self._ordered = itemgetter(*map(offsets.index, fields))
        self._known: dict[tuple[int, int], tuple[Frame | None, int]] = {}

    def forget(self) -> None:
        """A freed code object's address is soon reused, so this is due every few seconds."""
        self._known = {}

    def walk(self, thread: ThreadState) -> tuple[tuple[Frame, ...], int]:
        """The innermost first, and the position of its instruction. Raises BadRead if torn."""
        read, unpack, ordered = self._runtime.objects.memory.read, self._unpack, self._ordered
        known, frames, innermost = self._known, list[Frame](), 0
        address, pages = self._runtime.innermost(thread), dict[int, bytes]()
        for _ in range(_DEEPEST_STACK):
            if not address:
                return tuple(frames), innermost
            # From 3.11 frames lie side by side, so one read gets many, all from one moment.
            at = address % _PAGE
            if at > _PAGE - FRAME_HEAD:
                block, at = read(address, FRAME_HEAD), 0
            elif (block := pages.get(address - at, b"")) == b"":
                block = pages[address - at] = read(address - at, _PAGE)
            code, instruction, address = ordered(unpack(block, at))
            found = known.get((code, instruction))
            if found is None:
                found = known[code, instruction] = self._place(code, block[at : at + FRAME_HEAD])
            if found[0] is not None:
                innermost = innermost if frames else found[1]
                frames.append(found[0])
        raise BadRead("frames without end")

    def _place(self, address: int, head: bytes) -> tuple[Frame | None, int]:
        code = self._runtime.shown_code(address, head)
        if code is None:
            return None, 0
        position = position_in(head, code.address, self._runtime.objects)
        return code.frame_at(position), position
