"""Where CPython keeps things on 64-bit Linux. `scripts/derive_python.py` derives a new entry.

A release's number only picks the layout. `runtime.py` accepts it by its invariants.
"""

# The tables are pasted as the script prints them.
# ruff: noqa: C408

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

# Without the GIL, an object begins with its owner's id, a lock and two counts of references.
_FREE_THREADED_SHIFT = 16


class Release(NamedTuple):
    minor: int
    is_free_threaded: bool = False

    def __str__(self) -> str:
        return f"3.{self.minor}{'t' * self.is_free_threaded}"

    @property
    def shift(self) -> int:
        """How much further on every field of an object lies than in a build with the GIL."""
        return _FREE_THREADED_SHIFT * self.is_free_threaded


class CodeLayout(Struct, frozen=True, kw_only=True):
    """What turns a code object into a file and a line (Include/cpython/code.h, unicodeobject.h).

    The flight recorder's call sites need no more than this, and have it from Python 3.8 on.
    """

    release: Release
    first_line: int
    filename: int
    name: int
    line_table: int
    ascii_text: int
    """Where a compact ASCII string's text starts. Other compact strings' starts later."""
    wide_text: int


def code_layout(release: Release) -> CodeLayout:
    offsets = dict(first_line=40, filename=104, name=112, line_table=120)
    offsets |= {"ascii_text": 48, "wide_text": 72}
    if release.minor >= 11:
        offsets |= {"first_line": 72, "filename": 112, "name": 120, "line_table": 136}
    if release.minor >= 12:
        offsets |= {"first_line": 68, "ascii_text": 40, "wide_text": 56}
    return CodeLayout(release=release, **{name: at + release.shift for name, at in offsets.items()})


class Layout(Struct, frozen=True, kw_only=True):
    """Offsets in the structs of Include/internal and Include/cpython."""

    code: CodeLayout
    interpreters: int
    threads: int
    gil: int | None = None
    collector: int | None = None
    collecting: int | None = None
    thread_frame: int
    cframe_frame: int | None = None
    """Where `thread_frame` leads to a _PyCFrame, and not straight to the frame."""
    thread_exception: int
    thread_ident: int
    thread_native_id: int | None = None
    handled_value: int
    handled_previous: int
    frame_code: int
    frame_previous: int
    frame_globals: int
    frame_instruction: int
    frame_owner: int | None = None
    frame_copy: int | None = None
    """Which of `code_copies` the frame runs. Without the GIL, each thread has its own."""
    frame_slots: int
    frame_of_object: int | None = None
    generator_frame: int
    code_flags: int
    code_stack_size: int
    code_names: int
    code_local_names: int
    code_handlers: int | None = None
    code_instructions: int
    code_copies: int | None = None
    shared_keys: int
    tuple_items: int = 24
    exception_arguments: int = 24
    exception_traceback: int

    @property
    def minor(self) -> int:
        return self.code.release.minor


_3_10 = Layout(
    code=code_layout(Release(10)), interpreters=40, threads=8, thread_frame=24,
    thread_exception=144, thread_ident=176, handled_value=8, handled_previous=24, frame_code=32,
    frame_previous=24, frame_globals=48, frame_instruction=96, frame_slots=352, generator_frame=16,
    code_flags=36, code_stack_size=32, code_names=64, code_local_names=72, code_instructions=48,
    shared_keys=872, exception_traceback=32,
)  # fmt: skip
_3_11 = Layout(
    code=code_layout(Release(11)), interpreters=48, threads=16, thread_frame=56, cframe_frame=8,
    thread_exception=120, thread_ident=152, thread_native_id=160, handled_value=0,
    handled_previous=8, frame_code=32, frame_previous=48, frame_globals=8, frame_instruction=56,
    frame_slots=72, frame_of_object=24, generator_frame=80, code_flags=48, code_stack_size=68,
    code_names=32, code_local_names=96, code_handlers=40, code_instructions=184, shared_keys=872,
    exception_traceback=40,
)  # fmt: skip
_3_12 = replace(
    _3_11, code=code_layout(Release(12)), threads=72, cframe_frame=0, thread_exception=104,
    thread_ident=136, thread_native_id=144, frame_code=0, frame_previous=8, frame_globals=24,
    frame_owner=70, generator_frame=72, code_stack_size=64, code_instructions=192, shared_keys=880,
)  # fmt: skip
LAYOUTS = {layout.minor: layout for layout in (_3_10, _3_11, _3_12)}

# From 3.13 the runtime begins with _Py_DebugOffsets, which gives most offsets of this very build.
# These are their places in it.
_PUBLISHED_13 = dict(
    interpreters=40, threads=72, gil=120, collector=80, collecting=576, thread_frame=184,
    thread_ident=192, thread_native_id=200, frame_previous=232, frame_code=240,
    frame_instruction=248, frame_slots=256, frame_owner=264, filename=280, name=288, line_table=304,
    first_line=312, code_local_names=328, code_instructions=344, tuple_items=408, ascii_text=560,
)  # fmt: skip
_PUBLISHED_14 = dict(
    interpreters=40, threads=72, gil=128, collector=88, collecting=656, thread_frame=208,
    thread_ident=216, thread_native_id=224, frame_previous=256, frame_code=264,
    frame_instruction=272, frame_slots=280, frame_owner=288, frame_copy=304, filename=320, name=328,
    line_table=344, first_line=352, code_local_names=368, code_instructions=384, code_copies=392,
    tuple_items=456, ascii_text=640, generator_frame=680,
)  # fmt: skip
_PUBLISHED_15 = dict(
    interpreters=40, threads=72, gil=128, collector=88, collecting=760, thread_frame=208,
    thread_ident=240, thread_native_id=248, frame_previous=320, frame_code=328,
    frame_instruction=336, frame_slots=344, frame_owner=352, frame_copy=368, filename=384, name=392,
    line_table=408, first_line=416, code_local_names=432, code_instructions=448, code_copies=456,
    shared_keys=536, tuple_items=552, ascii_text=736, generator_frame=808,
)  # fmt: skip
PUBLISHED = {13: _PUBLISHED_13, 14: _PUBLISHED_14, 15: _PUBLISHED_15}
PUBLISHED_SIZE = 1024
# What a release does not publish has kept its place, or its distance from a neighbour, since 3.12.
_EXCEPTION_TO_IDENT = _3_12.thread_ident - _3_12.thread_exception
_IN_OBJECTS = (
    *("frame_of_object", "generator_frame", "code_flags", "code_stack_size", "code_names"),
    *("code_handlers", "shared_keys", "exception_arguments", "exception_traceback"),
)


def published_layout(release: Release, published: bytes) -> Layout:
    """Return the layout of the build whose runtime begins with these bytes."""
    places = PUBLISHED[release.minor].items()
    found = {name: int.from_bytes(published[at : at + 8], "little") for name, at in places}
    of_code = {name: found.pop(name) for name in found.keys() & CodeLayout.__struct_fields__}
    found["interpreters"] += 8  # The main interpreter follows the newest.
    unpublished = {name: getattr(_3_12, name) + release.shift for name in _IN_OBJECTS}
    unpublished["thread_exception"] = found["thread_ident"] - _EXCEPTION_TO_IDENT
    code = replace(code_layout(release), **of_code)
    return replace(_3_12, code=code, cframe_frame=None, **unpublished | found)
