"""The exception that a thread is handling, whether or not it will ever be printed."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop_dist.model.code import Frame
from gputop_dist.model.excerpts import shortened
from gputop_dist.model.secrets.masking import LONGEST_TEXT, Secrets
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.cpython.runtime import Runtime, ThreadState
from gputop_dist.probes.cpython.secret_variables import secret_variables
from gputop_dist.probes.memory.reading import word

_LONGEST_MESSAGE = 300
_MOST_HANDLERS, _DEEPEST_TRACEBACK, _MOST_SEARCHED = 256, 4096, 32
# In PyOSErrorObject, from the traceback on (Include/cpython/pyerrors.h).
_TO_FILE_NAME = 48
_TRACEBACK = struct.Struct("<16xQQi")
# These end a loop, a generator or the program, and say of nothing that it went wrong.
_CONTROL_FLOW = {"StopIteration", "StopAsyncIteration", "GeneratorExit", "Empty", "_queue.Empty"}


class Raised(NamedTuple):
    type: str
    message: str
    frames: list[Frame]
    """The innermost first."""


def handled_by(
    runtime: Runtime,
    thread: ThreadState,
    frames: Sequence[LiveFrame],
    secrets: Secrets,
    is_exiting: bool,
) -> Raised | None:
    """`is_exiting` says that the outermost frame waits for the other threads at exit."""
    objects = runtime.objects
    last = _that_ended_it(objects, frames[-1]) if is_exiting else ()
    for address in (*_being_handled(objects, thread), *last):
        kind = objects.type_of(address)
        if "BaseException" in kind.lineage and kind.name not in _CONTROL_FLOW:
            passed = _traceback(runtime, address)
            # Its message was made from the variables of one of these frames.
            nearest = [*(frame for frame, _ in passed[:_MOST_SEARCHED]), *frames[:_MOST_SEARCHED]]
            secrets.learn_variables(secret_variables(nearest, objects))
            message = shortened(secrets.masked(_message(objects, address)), _LONGEST_MESSAGE)
            return Raised(kind.name.rpartition(".")[2], message, [place for _, place in passed])
    return None


def exit_in_progress(runtime: Runtime, thread: ThreadState) -> list[Frame]:
    """Return where a `SystemExit` came from, while a `finally` or a `with` holds it up."""
    for address in _being_handled(runtime.objects, thread):
        if "SystemExit" in runtime.objects.type_of(address).lineage:
            return [place for _, place in _traceback(runtime, address)]
    return []


def _being_handled(objects: Objects, thread: ThreadState) -> Iterator[int]:
    """Each generator that is running has an item of its own."""
    memory, layout = objects.memory, objects.layout
    item = word(memory, thread.address + layout.thread_exception)
    for _ in range(_MOST_HANDLERS):
        if not item:
            return
        if value := word(memory, item + layout.handled_value):
            yield value
        item = word(memory, item + layout.handled_previous)


def _that_ended_it(objects: Objects, frame: LiveFrame) -> Iterator[int]:
    """A program that ends has left its last exception in `sys`, which `threading` imports."""
    module = frame.globals.get("_sys")
    if module and (last := objects.attributes(module).get("last_value")):
        yield last


def _message(objects: Objects, exception: int) -> str:
    """The first line of its first text, or else its first number."""
    arguments = objects.items(
        word(objects.memory, exception + objects.layout.exception_arguments), 4
    )
    texts = (objects.text(argument, LONGEST_TEXT) for argument in arguments)
    numbers = (objects.number(argument) for argument in arguments)
    found = next(filter(None, texts), None) or next((str(n) for n in numbers if n is not None), "")
    return f"{found.strip()}{_file_name(objects, exception)}".partition("\n")[0]


def _file_name(objects: Objects, exception: int) -> str:
    """An OSError keeps its file's name apart from its arguments."""
    if "OSError" not in objects.type_of(exception).lineage:
        return ""
    address = word(objects.memory, exception + objects.layout.exception_traceback + _TO_FILE_NAME)
    name = objects.text(address, LONGEST_TEXT) if address else None
    return f": {name}" if name else ""


def _traceback(runtime: Runtime, exception: int) -> list[tuple[LiveFrame, Frame]]:
    """The frames that it came through, the innermost first, each with where it was then."""
    memory, layout = runtime.objects.memory, runtime.objects.layout
    entry = word(memory, exception + layout.exception_traceback)
    found: list[tuple[LiveFrame, Frame]] = []
    if not entry or runtime.objects.type_of(entry).name != "traceback":
        return found
    while entry and len(found) < _DEEPEST_TRACEBACK:
        entry, frame, offset = runtime.objects.unpacked(entry, _TRACEBACK)
        if layout.frame_of_object is not None:
            frame = word(memory, frame + layout.frame_of_object)
        live = runtime.frame_at(frame)
        found.append((live, live.code.frame_at(offset // 2)))
    return found[::-1]
