"""How far the `for` loops of a frame have come."""

import contextlib
import itertools
from typing import NamedTuple

from gputop_dist.probes.cpython.bytecode import ForLoop
from gputop_dist.probes.cpython.frames import VARIABLES, Code, LiveFrame
from gputop_dist.probes.cpython.runtime import Runtime
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.training.values import Values, as_count

_DEEPEST_WRAPPING = 4
_CALLING = "CALL", "PRECALL", "GET_ITER", "PUSH_NULL"
_ADD = "BINARY_OP", 0


class Loop(NamedTuple):
    targets: set[str]
    position: int | None = None
    length: int | None = None
    is_range: bool = False
    start: int | None = None
    """From Python 3.12 a range's iterator forgets where it began."""


def loops_of(frame: LiveFrame, runtime: Runtime, values: Values) -> list[Loop]:
    """The outermost first. Raises BadRead."""
    program, found = frame.code.program, []
    for loop in program.for_loops_around(frame.position) if program else ():
        own = Loop(frame.code.targets_of(loop))
        with contextlib.suppress(BadRead, IndexError):
            own = _measured(own, frame.operands[loop.slot], runtime, values)
            if (
                own.is_range
                and own.length
                and (own.start == 1 or _counts_from_one(frame.code, loop))
            ):
                own = own._replace(position=(own.position or 1) - 1, length=own.length - 1)
        found.append(own)
    return found


def _counts_from_one(code: Code, loop: ForLoop) -> bool:
    """Tell `range(1, n)` and `range(done + 1, n + 1)` from a loop that resumes at `done`."""
    before = code.program.before(loop.body.start) if code.program else ()
    call = list(itertools.takewhile(lambda own: (own.depth or 0) > loop.slot, before))
    arguments = [own for own in reversed(call) if not own.name.startswith(_CALLING)]
    # Some releases load the function's empty `self` first, and then the function.
    arguments = [own for own in arguments if code.accessed([own], "LOAD", VARIABLES) != {"range"}]
    if len(arguments) < 2:
        return False
    last = arguments[-1]
    adds = last.name == "BINARY_ADD" or (last.name, last.argument) == _ADD
    return code.is_one(arguments[0]) or (adds and code.is_one(arguments[-2]))


def _measured(loop: Loop, iterator: int, runtime: Runtime, values: Values) -> Loop:
    objects = runtime.objects
    for _ in range(_DEEPEST_WRAPPING):
        kind = objects.type_of(iterator)
        if kind.name == "enumerate":
            iterator = objects.field(iterator, 24)
        elif kind.name == "range_iterator":
            index, start, step, length = objects.range_iterator(iterator)
            if step != 1 or start >> 62:
                return loop
            return Loop(
                loop.targets, start + index - 1, start + length, True, start if index else None
            )
        elif kind.name == "generator":
            return _of_progress_bar(loop, runtime.generator_frame(iterator), values)
        elif "_BaseDataLoaderIter" in kind.lineage:
            return _of_loader(loop, iterator, values)
    return loop


def _of_progress_bar(loop: Loop, generator: LiveFrame | None, values: Values) -> Loop:
    """tqdm/std.py, __iter__. One that is disabled, as on most ranks, counts nothing."""
    if generator is None or "last_print_n" not in generator.variables:
        return loop
    total = values.count(generator.variables.get("self", 0), "total")
    index = as_count(values.variable(generator, "n"))
    return loop if index is None or not total else Loop(loop.targets, index, total)


def _of_loader(loop: Loop, iterator: int, values: Values) -> Loop:
    """torch/utils/data/sampler.py and distributed.py"""
    batches = values.at(iterator, "_index_sampler")
    samples = values.count(batches, "sampler.num_samples")
    size, given = values.count(batches, "batch_size"), values.count(iterator, "_num_yielded")
    if not (samples and size) or given is None:
        return loop
    return Loop(loop.targets, max(0, given - 1), -(-samples // size))
