"""What one frame of a rank that stands still shows of how far the rank has come."""

import contextlib

from gputop_dist.model.code import Frame, Scope, Wrapper
from gputop_dist.probes.cpython.bytecode import ForLoop
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.cpython.variables import variables_of
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.training.values import Values, as_count

_MOST_LOOKED_AT = 512
# These keep their index first (Objects/enumobject.c, listobject.c and tupleobject.c).
_INDEXED = "enumerate", "list_iterator", "tuple_iterator"
# torch/nn/parallel/distributed.py
_WRAPPER_TYPE = "DistributedDataParallel"
_WRAPPER_FLAGS = "find_unused_parameters", "require_forward_param_sync"


def scope_of(site: Frame, frame: LiveFrame, objects: Objects) -> Scope:
    """Raises BadRead."""
    code, values, rounds = frame.code, Values(objects), {}
    for loop in code.program.for_loops_around(frame.position) if code.program else ():
        with contextlib.suppress(BadRead, IndexError):
            rounds[code.frame_at(loop.body.start).line] = _round(loop, frame, values)
    lines = frame.loop_lines
    variables, wrapper = variables_of(frame, objects), _wrapper(frame, values)
    return Scope(site, variables, lines, tuple(map(rounds.get, lines)), wrapper)


def _round(loop: ForLoop, frame: LiveFrame, values: Values) -> int | None:
    """Return a number that rises with each round. One rank alone may wrap its items in a bar."""
    objects, iterator = values.objects, frame.operands[loop.slot]
    if (taken := frame.items_taken(loop)) is not None:
        return taken - 1
    kind = objects.type_of(iterator)
    if kind.name in _INDEXED:
        return objects.field(iterator, 16) - 1
    if "_BaseDataLoaderIter" in kind.lineage:
        given = values.count(iterator, "_num_yielded")
        return given and given - 1
    targets = frame.code.targets_of(loop)
    return as_count(values.variable(frame, min(targets))) if len(targets) == 1 else None


def _wrapper(frame: LiveFrame, values: Values) -> Wrapper | None:
    held = [*frame.variables.values(), *values.attributes(frame.variables.get("self", 0)).values()]
    for address in held[:_MOST_LOOKED_AT]:
        with contextlib.suppress(BadRead):
            if _WRAPPER_TYPE in values.objects.type_of(address).lineage:
                flags = (values.objects.number(values.at(address, name)) for name in _WRAPPER_FLAGS)
                return Wrapper(*map(bool, flags))
    return None
