"""The native call that a frame's instruction is in, from the top of its value stack."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.model.stacks import Callee
from gputop_dist.probes.cpython.bytecode import Instruction, Program
from gputop_dist.probes.cpython.frames import VARIABLES, Code, LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory.reading import c_string, word
from gputop_dist.probes.torch import tensors

_CALLS = ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX")
# Instructions that call a method of their first operand, with the number of their operands.
_OPERATORS = {
    **dict.fromkeys(("TO_BOOL", "UNARY_NOT"), ("__bool__", 1)),
    **dict.fromkeys(("BEFORE_WITH", "SETUP_WITH"), ("__enter__", 1)),
    "UNPACK_SEQUENCE": ("__next__", 1),
    "STORE_SUBSCR": ("__setitem__", 2),
}
_LONGEST_PATH = 6
_BINARY = "BINARY_", "INPLACE_", "COMPARE_OP"
_NUMBERS = frozenset(("int", "float"))
_BUILT_IN = "builtin_function_or_method"
_DESCRIPTORS = "method_descriptor", "wrapper_descriptor", "classmethod_descriptor"
# What stands in the place of `self` in a plain function, and in one that pybind11 made.
_NO_RECEIVER = "module", "type", "PyCapsule", "pybind11_builtins.pybind11_detail_function_record"
_BINDING_BASES = "pybind11_object", "pybind11_builtins.pybind11_object"


class NativeCall(NamedTuple):
    callee: Callee
    receiver: int
    """Its address, or 0."""
    arguments: tuple[int, ...]


def native_call(frame: LiveFrame, objects: Objects) -> NativeCall | None:
    """Raises BadRead where the frame has moved on."""
    program = frame.code.program
    if program is None or not frame.operands:
        return None
    instruction, operands = program.at(frame.position), frame.operands
    if count := _call_operands(instruction):
        function, *arguments = [*filter(None, operands[-count:])] or [0]
        first = next(iter(arguments), 0)
        found = _called(objects, function, first) or (_method_name(frame, count), function)
    elif operator := _operator(instruction, program):
        first, *arguments = operands[-operator[1] :]
        found = operator[0], first
        if operator[0] == "__enter__":
            # Up to 3.11 the object's `__exit__` has taken its slot by now.
            found = operator[0], (_called(objects, found[1], 0) or found)[1]
    else:
        return None
    name, receiver = found
    callee = Callee(name, basic_type(objects, receiver) if receiver else "")
    return NativeCall(callee, receiver, tuple(filter(None, arguments)))


def is_on_host(call: NativeCall, objects: Objects) -> bool:
    """Whether it works on a tensor, and was given only numbers and tensors on the CPU."""
    others = (at for at in call.arguments if _NUMBERS.isdisjoint(objects.type_of(at).lineage))
    return bool(call.receiver) and all(
        tensors.is_tensor(objects.type_of(at).lineage) and tensors.is_on_cpu(objects.memory, at)
        for at in (call.receiver, *others)
    )


def called_name(code: Code, position: int) -> str:
    """The variable with which a call's expression begins, as `next` in `next(batches)`."""
    return "".join(called_path(code, position)[:1])


def called_path(code: Code, position: int) -> list[str]:
    """Return the names that lead to a call's function, as `self` and `model` in `self.model(x)`."""
    program = code.program
    call = program.at(position) if program else None
    if not (program and call and call.depth and (count := _call_operands(call))):
        return []
    depth = call.depth - count
    first = next((i for i in program.before(position) if i.depth == depth), call)
    variable, *rest = (
        own for own in program.after(first.start)[:_LONGEST_PATH] if own.name != "PUSH_NULL"
    )
    attributes = itertools.takewhile(lambda own: own.name in ("LOAD_ATTR", "LOAD_METHOD"), rest)
    path = ["".join(code.accessed([variable], "LOAD", VARIABLES))]
    return path + ["".join(code.accessed([own], "LOAD", ("ATTR", "METHOD"))) for own in attributes]


def sure_calls(code: Code, body: Sequence[Instruction]) -> list[list[str]]:
    """Return the path of each call that every pass through a loop's or a function's body makes."""
    found, skipped_to = [], 0
    is_loop = bool(body) and body[-1].target == body[0].start
    for own in body:
        if own.name in _CALLS and own.start >= skipped_to and not own.is_in_handler:
            found.append(called_path(code, own.start))
        target = None if own.name.startswith("SETUP") else own.target
        # `continue` leaves out all that follows. `break` and `return` end the loop altogether.
        if target == body[0].start or (own.name.startswith("RETURN") and not is_loop):
            break
        if target is not None and target <= body[-1].start:
            skipped_to = max(skipped_to, target)
    return found


def _call_operands(instruction: Instruction) -> int:
    """With the function itself. 0 for an instruction that is no call."""
    if instruction.name == "PRECALL":
        return instruction.argument + 2
    return 1 - instruction.effect if instruction.name in _CALLS else 0


def _operator(instruction: Instruction, program: Program) -> tuple[str, int] | None:
    name = instruction.name
    if name == "FOR_ITER":
        return "__next__", program.iterator_slots
    if "JUMP" in name and ("IF_TRUE" in name or "IF_FALSE" in name):
        return _OPERATORS["TO_BOOL"]
    return (
        ("operator", 1 - instruction.effect) if name.startswith(_BINARY) else _OPERATORS.get(name)
    )


def _called(objects: Objects, function: int, first: int) -> tuple[str, int] | None:
    """The name and the receiver. None for an object that is no function."""
    memory, lineage = objects.memory, objects.type_of(function).lineage
    if "method" in lineage:
        function, first = objects.fields(function, 16, 2)
        lineage = objects.type_of(function).lineage
    if "instancemethod" in lineage:
        function = objects.field(function, 16)
        lineage = objects.type_of(function).lineage
    if _BUILT_IN in lineage:
        definition, own = objects.fields(function, 16, 2)
        is_bound = own and not any(n.startswith(_NO_RECEIVER) for n in objects.type_of(own).lineage)
        name = c_string(memory, word(memory, definition)).decode(errors="replace")
        return name, own if is_bound else first
    if lineage and lineage[0] in _DESCRIPTORS:
        return objects.name(objects.field(function, 24)), first
    if "type" in lineage:
        return objects.type_at(function).name.rpartition(".")[2], first
    return None


def _method_name(frame: LiveFrame, count: int) -> str:
    """In 3.10 a bound method puts its object in its own slot, so only the code has its name."""
    program, depth = frame.code.program, len(frame.operands) - count + 1
    for instruction in program.before(frame.position) if program else ():
        if instruction.depth is not None and instruction.depth <= depth:
            names = frame.code.names[instruction.argument :][:1]
            return "".join(names) if instruction.name == "LOAD_METHOD" else ""
    return ""


def basic_type(objects: Objects, address: int) -> str:
    lineage = [name for name in objects.type_of(address).lineage if name not in _BINDING_BASES]
    return lineage[-1].rpartition(".")[2].lstrip("_") if lineage else ""
