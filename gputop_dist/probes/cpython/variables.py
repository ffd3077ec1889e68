"""What is kept of a frame's variables: numbers, booleans, None, lengths and shapes. No string."""

import contextlib
import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from gputop_dist.model.code import Variable
from gputop_dist.model.secrets.names import is_password
from gputop_dist.probes.cpython.bytecode import ForLoop, Instruction
from gputop_dist.probes.cpython.frames import VARIABLES, Code, LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.cpython.references import attributes_of
from gputop_dist.probes.cpython.runtime import Runtime
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.torch import tensors

_MOST_VARIABLES, _MOST_LOOKED_AT = 96, 512
_LONGEST_PATH = 4096
# Where each of Python's own iterators keeps its position.
_POSITIONS = dict.fromkeys(("list_iterator", "tuple_iterator", "enumerate", "iterator"), 16)
_POSITIONS |= {f"dict_{part}iterator": 32 for part in ("key", "value", "item")}
_POSITIONS |= {"set_iterator": 32, "itertools.islice": 48}
_MODULO = "BINARY_OP", 6


def variables_of(frame: LiveFrame, objects: Objects) -> tuple[Variable, ...]:
    """Its own, those of its loops first, and then the attributes of `self`."""
    in_loop = frame.assigned_in_loop
    named = sorted(frame.variables.items(), key=lambda item: item[0] not in in_loop)
    with contextlib.suppress(BadRead, KeyError):
        named += [
            (f"self.{n}", at) for n, at in objects.attributes(frame.variables["self"]).items()
        ]
    found = (
        _variable(objects, name, address, name in in_loop)
        for name, address in named[:_MOST_LOOKED_AT]
        if name.strip("_") and not name.startswith(("__", ".")) and not is_password(name)
    )
    return tuple(itertools.islice(filter(None, found), _MOST_VARIABLES))


def _variable(objects: Objects, name: str, address: int, in_loop: bool) -> Variable | None:
    with contextlib.suppress(BadRead):
        kind = objects.type_of(address)
        if (number := objects.number(address, kind)) is not None or kind.name == "NoneType":
            return Variable(name, number, in_loop)
        if (length := objects.length(address, kind)) is not None:
            return Variable(f"len({name})", length)
        if tensors.is_tensor(kind.lineage):
            shape = tensors.shape_of(objects.memory, address)
            return None if shape is None else Variable(f"{name}.shape", shape)
    return None


def as_argument(frame: LiveFrame, name: str, objects: Objects) -> str:
    """As py-spy shows it, if it is None, a number, a path, a list of ranks or a time."""
    with contextlib.suppress(BadRead, KeyError):
        address = frame.variables[name]
        kind = objects.type_of(address)
        if kind.name == "datetime.timedelta":
            packed = objects.field(address, 24)
            return str((packed & 0xFFFFFFFF) * 86400 + (packed >> 32))
        if kind.name in ("list", "tuple"):
            return str([objects.number(item) for item in objects.items(address, 1 << 20)])
        if kind.name == "str":
            return f'"{objects.text(address, _LONGEST_PATH)}"'
        number = objects.number(address, kind)
        return str(number) if number is not None or kind.name == "NoneType" else ""
    return ""


def own_state(frame: LiveFrame, objects: Objects) -> Hashable:
    """It changes when the frame runs, and never by what another thread does."""
    assigned = frame.assigned_in_loop
    own = [frame.variables.get(name, 0) for name in sorted(assigned)] if assigned else []
    # A new number often takes the place of the old.
    numbers = tuple(repr(objects.number(address)) for address in own if address)
    return frame.address, frame.position, *frame.own_slots, *own, numbers


class LoopPosition(NamedTuple):
    """How far one `for` loop has come."""

    position: tuple[Hashable, ...]
    counts_attempts: bool
    """The loop has a way out and no use for its items, as one that polls or retries does."""


def loop_positions(
    frame: LiveFrame, runtime: Runtime, running: Collection[int]
) -> list[LoopPosition]:
    """Return the outermost first. `running` are the thread's frames."""
    code, found = frame.code, []
    for loop in code.program.for_loops_around(frame.position) if code.program else ():
        if loop.slot < len(frame.operands):
            iterator = frame.operands[loop.slot]
            is_range = runtime.objects.type_of(iterator).name == "range_iterator"
            counts_attempts = loop.has_exit and is_range and not _uses_its_items(code, loop)
            taken = frame.items_taken(loop)
            position = _positions(runtime, iterator, running) if taken is None else [taken]
            found.append(LoopPosition(tuple(position), counts_attempts))
    return found


def _uses_its_items(code: Code, loop: ForLoop) -> bool:
    body = code.program.within(loop.body) if code.program else []
    return not code.targets_of(loop).isdisjoint(code.accessed(body, "LOAD", VARIABLES))


def loop_counters(frame: LiveFrame, objects: Objects) -> list[tuple[str, int]]:
    """Return the values by which the frame's innermost loop can be seen to get on.

    They are the lengths of what it uses, and the integers that it both changes and compares. A
    count of attempts that it only logs is none.
    """
    code, places = frame.code, (*VARIABLES, "ATTR")
    body = code.program.in_innermost_loop(frame.position) if code.program else []
    tests = (at for at, instruction in enumerate(body) if instruction.name == "COMPARE_OP")
    operands = (own for at in tests for own in _operands(body, at))
    counted = code.accessed(operands, "LOAD", places) & code.accessed(body, "STORE", places)
    held = frame.globals | attributes_of(objects, frame.variables.get("self", 0)) | frame.variables
    found = []
    for name in sorted(code.accessed(body, "LOAD", places) & held.keys()):
        kind = objects.type_of(held[name])
        value = (
            objects.number(held[name], kind)
            if name in counted
            else objects.length(held[name], kind)
        )
        found += [(name, value)] if type(value) is int else []
    return found


def _operands(body: Sequence[Instruction], at: int) -> Sequence[Instruction]:
    """Return the instructions that work out the two operands of the comparison at this index."""
    depth = (body[at].depth or 0) - 2
    first = next((i for i in range(at, -1, -1) if (body[i].depth or 0) <= depth), 0)
    # `tries % 10 == 0` only decides when to log.
    is_periodic = any(
        own.name == "BINARY_MODULO" or (own.name, own.argument) == _MODULO for own in body[first:at]
    )
    return () if is_periodic else body[first:at]


def _positions(runtime: Runtime, iterator: int, running: Collection[int]) -> Iterator[Hashable]:
    objects = runtime.objects
    kind = objects.type_of(iterator).name
    if kind in _POSITIONS:
        yield objects.field(iterator, _POSITIONS[kind])
    elif kind == "range_iterator":
        yield objects.range_iterator(iterator)
    elif kind == "zip":
        for part in objects.items(objects.field(iterator, 24), 4):
            if objects.type_of(part).name != kind:
                yield from _positions(runtime, part, running)
    elif kind == "generator":
        frame = runtime.generator_frame(iterator)
        # One that is running has yielded nothing, however much it counts.
        if frame and frame.address not in running:
            yield from _counts(objects, frame.variables.values())
    else:
        yield from _counts(objects, objects.attributes(iterator).values())


def _counts(objects: Objects, addresses: Collection[int]) -> Iterator[int]:
    numbers = map(objects.number, itertools.islice(addresses, _MOST_VARIABLES))
    return (number for number in numbers if isinstance(number, int))
