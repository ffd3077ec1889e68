"""Where CPython keeps things on 64-bit Linux. `scripts/derive_python.py` derives a new entry.

A release's number only picks the layout. `runtime.py` accepts it by its invariants.
"""

from msgspec import Struct
from msgspec.structs import replace


class Layout(Struct, frozen=True, kw_only=True):
    """Offsets in the structs of Include/internal and Include/cpython."""

    minor: int
    interpreters: int
    threads: int
    published_interpreters: int | None = None
    """From 3.13 the runtime begins with the true values of the two above, and here they stand."""
    published_threads: int | None = None
    published_collector: int | None = None
    published_collecting: int | None = None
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
    frame_slots: int
    frame_of_object: int | None = None
    generator_frame: int
    code_flags: int
    code_stack_size: int
    code_names: int
    code_local_names: int
    code_handlers: int | None = None
    code_instructions: int
    shared_keys: int
    tuple_items: int = 24
    exception_arguments: int = 24
    exception_traceback: int


_3_10 = Layout(
    minor=10, interpreters=40, threads=8, thread_frame=24, thread_exception=144, thread_ident=176,
    handled_value=8, handled_previous=24, frame_code=32, frame_previous=24, frame_globals=48,
    frame_instruction=96, frame_slots=352, generator_frame=16, code_flags=36, code_stack_size=32,
    code_names=64, code_local_names=72, code_instructions=48, shared_keys=872,
    exception_traceback=32,
)  # fmt: skip
_3_11 = Layout(
    minor=11, interpreters=48, threads=16, thread_frame=56, cframe_frame=8, thread_exception=120,
    thread_ident=152, thread_native_id=160, handled_value=0, handled_previous=8, frame_code=32,
    frame_previous=48, frame_globals=8, frame_instruction=56, frame_slots=72, frame_of_object=24,
    generator_frame=80, code_flags=48, code_stack_size=68, code_names=32, code_local_names=96,
    code_handlers=40, code_instructions=184, shared_keys=872, exception_traceback=40,
)  # fmt: skip
# Each later release is given by what moved since the one before.
_3_12 = replace(
    _3_11, minor=12, threads=72, cframe_frame=0, thread_exception=104, thread_ident=136,
    thread_native_id=144, frame_code=0, frame_previous=8, frame_globals=24, frame_owner=70,
    generator_frame=72, code_stack_size=64, code_instructions=192, shared_keys=880,
)  # fmt: skip
_3_13 = replace(
    _3_12, minor=13, interpreters=640, threads=7344, published_interpreters=40,
    published_threads=72, thread_frame=72, cframe_frame=None, thread_exception=120,
    thread_ident=152, thread_native_id=160, code_instructions=200, published_collector=80,
    published_collecting=576,
)  # fmt: skip
_3_14 = replace(
    _3_13, minor=14, interpreters=816, frame_owner=74, frame_slots=80, code_instructions=208,
    tuple_items=32, published_collector=88, published_collecting=656,
)  # fmt: skip
LAYOUTS = {layout.minor: layout for layout in (_3_10, _3_11, _3_12, _3_13, _3_14)}
