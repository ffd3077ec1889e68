"""Follows a code object's instructions, for the depth of the value stack at each, and its loops.

A running frame does not store its depth, and the slots above it hold stale pointers.
"""

import bisect
import pkgutil
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct

from gputop_dist.probes.memory.reading import BadRead

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS_AWAY = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
# `dis` is not to be taken at its word for these: a call's operands stay until it returns, and a
# generator is sent a value as it starts.
_EFFECTS = {(11, "PRECALL"): "0", (11, "CALL"): "-1-1n"}
_EFFECTS |= {(11, "RETURN_GENERATOR"): "1", (12, "RETURN_GENERATOR"): "1", (10, "GEN_START"): "0"}
_LONGEST_TIGHT_LOOP = 80


class _Opcode(NamedTuple):
    name: str
    number: int
    """Of its plain form."""
    caches: int
    effect: str
    jump_effect: str | None = None
    is_absolute: bool = False


class Instruction(Struct, gc=False):
    name: str
    argument: int
    start: int
    """In units of two bytes, as is `target`."""
    effect: int
    target: int | None
    jump_effect: int
    depth: int | None = None
    """Of the value stack before it. None if it cannot be reached."""
    is_in_handler: bool = False


class ForLoop(NamedTuple):
    body: range
    slot: int
    """Where on the value stack it keeps its iterator."""
    has_exit: bool
    """Its body can leave it early."""
    may_keep_index: bool
    """From 3.15 a second slot follows. For a list or a tuple it holds the index."""


def table_name(minor: int) -> str:
    return f"instructions/3.{minor}.txt"


@cache
def _opcodes(minor: int) -> dict[int, _Opcode]:
    found: dict[int, _Opcode] = {}
    table = pkgutil.get_data(__name__, table_name(minor)) or b""  # We may be in an archive.
    for row in table.decode().splitlines()[1:]:
        name, numbers, caches, effect, *jump = row.split()
        forms = [int(number) for number in numbers.split(",")]
        opcode = _Opcode(name, forms[0], int(caches), _EFFECTS.get((minor, name), effect))
        if jump:
            opcode = opcode._replace(jump_effect=jump[0], is_absolute=jump[1] == "absolute")
        found |= dict.fromkeys(forms, opcode)
    return found


def _effect(formula: str, argument: int) -> int:
    """`-1`, `2-1n` for one that grows with the argument, or `0/1` for one that repeats."""
    if formula.endswith("n"):
        sign = max(formula.rfind("+"), formula.rfind("-"))
        return int(formula[:sign]) + int(formula[sign:-1]) * argument
    choices = formula.split("/")
    return int(choices[argument % len(choices)])


def _unspecialized(minor: int, code: bytes) -> bytes:
    """Without the forms and the caches that it took on as it ran, which differ between ranks."""
    opcodes, plain, at = _opcodes(minor), bytearray(len(code)), 0
    while at + 1 < len(code):
        opcode = opcodes.get(code[at])
        if opcode is None:
            raise BadRead("an instruction that a tracer or a compiler has replaced")
        plain[at], plain[at + 1] = opcode.number, code[at + 1]
        at += 2 + 2 * opcode.caches
    return bytes(plain)


def _decode(minor: int, code: bytes) -> Iterator[Instruction]:
    opcodes, at, start, argument = _opcodes(minor), 0, 0, 0
    while 2 * at + 1 < len(code):
        opcode = opcodes[code[2 * at]]
        name, argument = opcode.name, argument << 8 | code[2 * at + 1]
        at += 1 + opcode.caches
        if name == "EXTENDED_ARG":
            continue
        target, jump_effect = None, 0
        if opcode.jump_effect is not None and name != "END_ASYNC_FOR":
            step = -argument if "BACKWARD" in name else argument
            target = argument if opcode.is_absolute else at + step
            jump_effect = _effect(opcode.jump_effect, argument)
        count = (argument & 255) + (argument >> 8) if name == "UNPACK_EX" else argument
        yield Instruction(name, argument, start, _effect(opcode.effect, count), target, jump_effect)
        start, argument = at, 0


def _handlers(table: bytes) -> Iterator[tuple[int, int]]:
    """Where each begins, and at what depth (Objects/exception_handling_notes.txt)."""
    numbers, value = [], 0
    for byte in table:
        value = value << 6 | byte & 63
        if not byte & 64:
            numbers.append(value)
            value = 0
    for target, packed in zip(numbers[2::4], numbers[3::4], strict=False):
        yield target, (packed >> 1) + (packed & 1) + 1


class Program:
    def __init__(self, minor: int, code: bytes, handlers: bytes, stack_size: int) -> None:
        self.instructions = list(_decode(minor, code))
        self._starts = [instruction.start for instruction in self.instructions]
        self._stack_size = stack_size
        self.iterator_slots = 2 if minor >= 15 else 1
        self._follow(0, 0, is_handler=False)
        for target, depth in _handlers(handlers):
            self._follow(target, depth, is_handler=True)
        self._jumps_back = [
            jump
            for jump in self.instructions
            if jump.target is not None and jump.target <= jump.start
        ]
        self._for_loops = [
            self._for_loop(i.start, i.target, i.depth)
            for i in self.instructions
            if i.name == "FOR_ITER" and i.target and i.depth
        ]

    def _index(self, position: int) -> int:
        return max(0, bisect.bisect_right(self._starts, position) - 1)

    def _follow(self, start: int, depth: int, is_handler: bool) -> None:
        branches = [(start, depth)]
        while branches:
            start, depth = branches.pop()
            for index in range(self._index(start), len(self.instructions)):
                instruction = self.instructions[index]
                if instruction.depth not in (None, depth) or not 0 <= depth <= self._stack_size:
                    raise BadRead("instructions that do not add up")
                if instruction.depth is not None:
                    break
                instruction.depth, instruction.is_in_handler = depth, is_handler
                if instruction.target is not None:
                    branches.append((instruction.target, depth + instruction.jump_effect))
                if instruction.name in _ENDS or instruction.name in _JUMPS_AWAY:
                    break
                depth += instruction.effect

    def at(self, position: int) -> Instruction:
        if not self.instructions:
            raise BadRead("no instructions")
        return self.instructions[self._index(position)]

    def before(self, position: int) -> Iterator[Instruction]:
        """The nearest first."""
        return reversed(self.instructions[: self._index(position)])

    def after(self, position: int) -> list[Instruction]:
        return self.instructions[self._index(position) :]

    def _loops_around(self, position: int) -> list[range]:
        """As indices. From 3.12 a handler lies at the end and jumps back, which is no loop."""
        here = self.at(position)
        return [
            range(self._index(jump.target), self._index(jump.start) + 1)
            for jump in self._jumps_back
            if jump.target is not None
            and jump.target <= here.start <= jump.start
            and (here.is_in_handler or not jump.is_in_handler)
        ]

    def in_loops_around(self, position: int) -> list[Instruction]:
        loops = self._loops_around(position)
        first, end = (
            min((r.start for r in loops), default=0),
            max((r.stop for r in loops), default=0),
        )
        return self.instructions[first:end]

    def in_loops_entered_since(self, earlier: int, position: int) -> list[Instruction]:
        """Return the loops that are around this instruction, and not around the earlier one."""
        old = {loop.start for loop in self._loops_around(earlier)}
        loops = (loop for loop in self._loops_around(position) if loop.start not in old)
        return [self.instructions[index] for loop in loops for index in loop]

    def in_innermost_loop(self, position: int) -> list[Instruction]:
        loop = min(self._loops_around(position), key=len, default=range(0))
        return self.instructions[loop.start : loop.stop]

    def loop_starts(self, position: int) -> list[int]:
        """Return where each loop around the instruction begins, the outermost first."""
        return sorted({self._starts[loop.start] for loop in self._loops_around(position)})

    def within(self, positions: range) -> list[Instruction]:
        return self.instructions[self._index(positions.start) : self._index(positions.stop)]

    def is_in_tight_while(self, position: int) -> bool:
        loop = self.in_innermost_loop(position)
        return 0 < len(loop) <= _LONGEST_TIGHT_LOOP and loop[0].name != "FOR_ITER"

    def for_loops_around(self, position: int) -> list[ForLoop]:
        """The outermost first."""
        here = self.at(position).start
        return [loop for loop in self._for_loops if here in loop.body]

    def _for_loop(self, start: int, end: int, depth: int) -> ForLoop:
        body, slots = self.within(range(start, end)), self.iterator_slots
        # `break` and `return` both drop the iterator.
        has_exit = any(
            i.name.startswith("RETURN") or (i.depth is not None and i.depth < depth) for i in body
        )
        return ForLoop(range(start, end), depth - slots, has_exit, slots > 1)


_shared_program = lru_cache(maxsize=256)(Program)


def program_of(minor: int, code: bytes, handlers: bytes, stack_size: int) -> Program:
    """One for all ranks and readers. Raises BadRead."""
    return _shared_program(minor, _unspecialized(minor, code), handlers, stack_size)
