"""Only the places of a thread's frames, cheaply enough to read them many times a second."""

import struct
from operator import itemgetter
from typing import NamedTuple

from gputop_dist.model.code import Frame
from gputop_dist.probes.cpython.frames import Code, position_in
from gputop_dist.probes.cpython.runtime import FRAME_HEAD, Runtime, ThreadState
from gputop_dist.probes.memory.reading import BadRead

_PAGE = 4096
_DEEPEST_STACK = 2048


class Point(NamedTuple):
    code: Code
    position: int


class Walk(NamedTuple):
    """The innermost frame first, and the instruction that each is at."""

    frames: tuple[Frame, ...] = ()
    points: tuple[Point, ...] = ()


_Link = tuple[tuple[Frame, Point] | None, int]
"""A frame unless it is hidden, and its caller's address."""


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
        self._known: dict[tuple[int, ...], _Link] = {}

    def forget(self) -> None:
        """A freed code object's address is soon reused, so this is due every few seconds."""
        self._known = {}

    def walk(self, thread: ThreadState) -> Walk:
        """Raises BadRead if the stack is torn."""
        read, unpack, known = self._runtime.objects.memory.read, self._unpack, self._known
        found = list[tuple[Frame, Point]]()
        address, start, last, block = self._runtime.innermost(thread), 0, -1, b""
        pages: dict[int, bytes] = {}
        for _ in range(_DEEPEST_STACK):
            if not start <= address <= last:
                if not address:
                    return Walk(*zip(*found, strict=True))
                # From 3.11 frames lie side by side, so one read gets many, all from one moment.
                start = address - address % _PAGE
                size = max(_PAGE, address + FRAME_HEAD - start)
                if len(block := pages.get(start, b"")) < size:
                    block = pages[start] = read(start, size)
                last = start + len(block) - FRAME_HEAD
            fields = unpack(block, address - start)
            shown, address = known.get(fields) or self._link(fields, block, address - start)
            if shown:
                found.append(shown)
        raise BadRead("frames without end")

    def _link(self, fields: tuple[int, ...], block: bytes, at: int) -> _Link:
        (address, _, previous), head = self._ordered(fields), block[at : at + FRAME_HEAD]
        code = self._runtime.shown_code(address, head)
        position = position_in(head, code.address, self._runtime.objects) if code else 0
        shown = (code.frame_at(position), Point(code, position)) if code else None
        link = self._known[fields] = shown, previous
        return link
