"""The interpreter of another process: its threads, and the frames that each is in."""

import contextlib
import struct
import time
from functools import cached_property
from typing import NamedTuple

from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.cpython.frames import Code, LiveFrame
from gputop_dist.probes.cpython.layouts import (
    LAYOUTS,
    PUBLISHED,
    PUBLISHED_SIZE,
    Layout,
    Release,
    published_layout,
)
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.libraries import libraries_in, program_of
from gputop_dist.probes.memory.reading import BadRead, Memory, ProcessMemory, word, words

_MOST_THREADS = 1 << 16
_DEEPEST_STACK = 100_000
FRAME_HEAD = 104
_FIRST_HIDDEN_OWNER = 3
"""From 3.12 each entry from C leaves a frame that runs no code of the program's."""
_CACHE_SECONDS = 60.0
_IS_FREE_THREADED = 16
"""In _Py_DebugOffsets."""
_GIL_SIZE = 256
# In _gc_runtime_state up to 3.12, `generation0` points this far back, and `collecting` follows it.
_TO_GENERATIONS, _TO_COLLECTING = 72, 104
_COLLECTOR_REACH = 256


class ThreadState(NamedTuple):
    address: int
    ident: int
    """Its pthread_t."""
    inner_ids: tuple[int, ...]
    """What may be the kernel's id for it, in the process's own pid namespace."""


class Runtime:
    def __init__(
        self, memory: Memory, layout: Layout, address: int, interpreter: int, threads_at: int
    ) -> None:
        # Up to 3.11 the GIL lies in _PyRuntime, and then in the interpreter. No other futex does.
        self.around_gil = [range(address, address + 640), range(interpreter, interpreter + 16384)]
        if layout.gil is not None:
            self.around_gil = [
                range(interpreter + layout.gil, interpreter + layout.gil + _GIL_SIZE)
            ]
        self._memory = memory
        self._layout = layout
        self._interpreter = interpreter
        self._first_thread = interpreter + threads_at
        self.objects = Objects(memory, layout)
        self._codes: dict[int, Code] = {}
        self._checked: set[int] = set()
        self._cached_at = time.monotonic()

    def threads(self) -> list[ThreadState]:
        """The oldest first. This begins a look. Raises BadRead if the list is torn."""
        self._checked = set()
        if time.monotonic() - self._cached_at > _CACHE_SECONDS:
            self.objects, self._codes = Objects(self._memory, self._layout), {}
            self._cached_at = time.monotonic()
        layout, found = self._layout, list[ThreadState]()
        before, address = 0, word(self._memory, self._first_thread)
        while address:
            head = self._memory.read(address, layout.thread_ident + 16)
            previous, following, interpreter = struct.unpack_from("<3Q", head)
            if (previous, interpreter) != (before, self._interpreter) or len(found) > _MOST_THREADS:
                raise BadRead("not a list of threads")
            ident = _field(head, layout.thread_ident)
            found.append(ThreadState(address, ident, self._inner_ids(head, ident)))
            before, address = address, following
        return found[::-1]

    def _inner_ids(self, head: bytes, ident: int) -> tuple[int, ...]:
        """Python's own note of it is missing in 3.10, and may be the parent's after a fork."""
        offset = self._layout.thread_native_id
        noted = () if offset is None else (_field(head, offset),)
        try:
            return word(self._memory, ident + ARCHITECTURE.pthread_tid) & 0xFFFFFFFF, *noted
        except BadRead:
            return noted

    def innermost(self, thread: ThreadState) -> int:
        address = word(self._memory, thread.address + self._layout.thread_frame)
        if self._layout.cframe_frame is None:
            return address
        return word(self._memory, address + self._layout.cframe_frame)

    def frames(self, thread: ThreadState, most: int = _DEEPEST_STACK) -> list[LiveFrame]:
        """The innermost first. Raises BadRead if they are torn."""
        layout, found, seen = self._layout, list[LiveFrame](), set()
        address = self.innermost(thread)
        while address and len(found) < most:
            if address in seen:
                raise BadRead("frames that lead to themselves")
            seen.add(address)
            head = self._memory.read(address, FRAME_HEAD)
            if code := self.shown_code(_field(head, layout.frame_code), head):
                found.append(LiveFrame(self.objects, address, head, code))
            address = _field(head, layout.frame_previous)
        return found

    def shown_code(self, address: int, head: bytes) -> Code | None:
        """Of the frame that begins with `head`. None if that is the interpreter's own."""
        layout = self._layout
        if layout.frame_owner is not None and head[layout.frame_owner] >= _FIRST_HIDDEN_OWNER:
            return None
        code = self.code_at(address & ~1)
        # From 3.13 a class is called through such a frame.
        return None if layout.minor >= 13 and code.file == "__init__" else code

    def frame_at(self, address: int) -> LiveFrame:
        head = self._memory.read(address, FRAME_HEAD)
        code = self.code_at(_field(head, self._layout.frame_code) & ~1)
        return LiveFrame(self.objects, address, head, code)

    def generator_frame(self, generator: int) -> LiveFrame | None:
        address = generator + self._layout.generator_frame
        address = word(self._memory, address) if self._layout.minor == 10 else address
        return self.frame_at(address) if address else None

    def is_collecting(self) -> bool:
        """Whether the garbage collector runs, on any thread. It holds up all of them."""
        return bool(self._collecting) and self._memory.read(self._collecting, 4) == b"\1\0\0\0"

    @cached_property
    def _collecting(self) -> int:
        layout, interpreter = self._layout, self._interpreter
        if layout.collector is not None and layout.collecting is not None:
            return interpreter + layout.collector + layout.collecting
        # Its offset has moved within 3.12, so it is found by its shape.
        for at, field in enumerate(words(self._memory, interpreter, _COLLECTOR_REACH)):
            if field == interpreter + 8 * at - _TO_GENERATIONS:
                return interpreter + 8 * at + _TO_COLLECTING
        return 0

    def code_at(self, address: int) -> Code:
        code = self._codes.get(address)
        if code is None or not (address in self._checked or code.is_still_there()):
            code = self._codes[address] = Code(self.objects, address)
        self._checked.add(address)
        return code


def _field(block: bytes, offset: int) -> int:
    return int.from_bytes(block[offset : offset + 8], "little")


def find_runtime(memory: ProcessMemory) -> Runtime | None:
    """The one that has threads, as a package may load a second libpython that never runs.

    None for a Python whose layout is not known, or does not hold.
    """
    maps = memory.maps()
    for image in (*program_of(memory.pid, maps), *libraries_in(maps, b"/libpython3")):
        with contextlib.suppress(BadRead):
            address = elf.exported(memory, image.base, b"_PyRuntime")
            layout = _layout_of(memory, image.base, address) if address else None
            if address and layout and (runtime := _accepted(memory, layout, address)):
                return runtime
    return None


def _layout_of(memory: Memory, base: int, runtime: int) -> Layout | None:
    minor = _minor_of(memory, base)
    if minor not in PUBLISHED:
        return LAYOUTS.get(minor)
    published = memory.read(runtime, PUBLISHED_SIZE)
    release = Release(minor, bool(published[_IS_FREE_THREADED]))
    return published_layout(release, published) if published.startswith(b"xdebugpy") else None


def _minor_of(memory: Memory, base: int) -> int:
    if version := elf.exported(memory, base, b"Py_Version"):
        return word(memory, version) >> 16 & 0xFF
    # Of the releases without that, only 3.10 has this function.
    return 10 if elf.exported(memory, base, b"PyModule_AddObjectRef") else 0


def _accepted(memory: Memory, layout: Layout, address: int) -> Runtime | None:
    interpreter, threads = word(memory, address + layout.interpreters), layout.threads
    # 3.12.0 lacks a field that its later releases have before the threads.
    for offset in (threads, threads - 8) if layout.minor == 12 else (threads,):
        runtime = Runtime(memory, layout, address, interpreter, offset)
        with contextlib.suppress(BadRead):
            if runtime.threads():
                return runtime
    return None
