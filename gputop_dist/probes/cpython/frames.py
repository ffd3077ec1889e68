"""A running frame: its code, its instruction, its variables and its value stack."""

import itertools
import re
import struct
from collections.abc import Iterable
from functools import cached_property

from gputop_dist.model.code import Frame
from gputop_dist.probes.cpython.bytecode import ForLoop, Instruction, Program, program_of
from gputop_dist.probes.cpython.code import CodeObjects
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory.reading import BadRead, word, words

_HAS_FAST_LOCALS = 1
_LONGEST_CODE = 1 << 20
_INPLACE_ADD = 13
# In 3.10 a frame's slots go on with those of co_cellvars and co_freevars.
_CELL_NAMES_310 = 88, 80
_ACCESS = re.compile(r"(LOAD|STORE)_(FAST|DEREF|NAME|GLOBAL|ATTR|METHOD)")
# From these releases on, the lowest bit of the argument is a flag.
_FLAGGED_FROM = {"LOAD_GLOBAL": 11, "LOAD_ATTR": 12}
VARIABLES = "FAST", "DEREF", "NAME", "GLOBAL"
SHARED = "DEREF", "NAME", "GLOBAL", "ATTR", "METHOD"
"""The places that another thread can get at."""


class FrameHasReturned(BadRead):
    """Its place in memory holds something else by now."""


class Code:
    def __init__(self, objects: Objects, address: int) -> None:
        if objects.type_of(address).name != "code":
            raise BadRead("not a code object")
        self._objects = objects
        self.address = address
        self._places = CodeObjects(objects.memory, objects.layout.code)
        self.file, self.function = self._places.file(address), self._places.function(address)
        self._frames: dict[int, Frame] = {}
        self._assigned: dict[int, set[str]] = {}
        self._sums: dict[int, set[str]] = {}

    def is_still_there(self) -> bool:
        """A freed code object's address is soon reused."""
        return self._places.is_unchanged(self.address)

    def frame_at(self, position: int) -> Frame:
        if position not in self._frames:
            line = self._places.line(self.address, 2 * max(0, position))
            self._frames[position] = Frame(self.file, line, self.function)
        return self._frames[position]

    def _field(self, offset: int) -> int:
        return word(self._objects.memory, self.address + offset)

    def _names_at(self, offset: int) -> tuple[str, ...]:
        return tuple(map(self._objects.name, self._objects.items(self._field(offset))))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the globals and attributes that it uses."""
        return self._names_at(self._objects.layout.code_names)

    @cached_property
    def local_names(self) -> tuple[str, ...]:
        return self._names_at(self._objects.layout.code_local_names) + self._cell_names

    @cached_property
    def _cell_names(self) -> tuple[str, ...]:
        offsets = _CELL_NAMES_310 if self._objects.layout.minor == 10 else ()
        return tuple(name for offset in offsets for name in self._names_at(offset))

    def accessed(self, part: Iterable[Instruction], verb: str, places: Iterable[str]) -> set[str]:
        """The names that these instructions LOAD or STORE."""
        found: set[str] = set()
        for instruction in part:
            accesses, argument = _ACCESS.findall(instruction.name), instruction.argument
            if self._objects.layout.minor >= _FLAGGED_FROM.get(instruction.name, 99):
                argument >>= 1
            indices = (argument >> 4, argument & 15) if len(accesses) == 2 else (argument,)
            for (own_verb, place), at in zip(accesses, indices, strict=False):
                if own_verb == verb and place in places:
                    found.update(self._names_in(place)[at : at + 1])
        return found

    def assigned_in_loop(self, position: int) -> set[str]:
        if position not in self._assigned:
            loops = self.program.in_loops_around(position) if self.program else ()
            self._assigned[position] = self.accessed(loops, "STORE", VARIABLES)
        return self._assigned[position]

    def sums_in_loop(self, position: int) -> set[str]:
        """Return the variables that the innermost loop changes with `+=`, and in no other way."""
        if position not in self._sums:
            body = self.program.in_innermost_loop(position) if self.program else []
            pairs = list(itertools.pairwise(body))
            added = self.accessed((own for last, own in pairs if _adds(last)), "STORE", VARIABLES)
            others = (own for last, own in pairs if not _adds(last))
            self._sums[position] = added - self.accessed(others, "STORE", VARIABLES)
        return self._sums[position]

    def targets_of(self, loop: ForLoop) -> set[str]:
        """Return the variables that a `for` loop assigns its items to."""
        body = self.program.within(loop.body)[1:] if self.program else []
        head = itertools.takewhile(lambda own: own.name.startswith(("UNPACK", "STORE")), body)
        return self.accessed(head, "STORE", VARIABLES)

    def is_one(self, instruction: Instruction) -> bool:
        """Return whether the instruction loads the constant 1."""
        if instruction.name != "LOAD_CONST":
            return (instruction.name, instruction.argument) == ("LOAD_SMALL_INT", 1)
        # co_consts lies just before co_names.
        constants = self._objects.items(self._field(self._objects.layout.code_names - 8))
        return [self._objects.number(at) for at in constants[instruction.argument :][:1]] == [1]

    def _names_in(self, place: str) -> tuple[str, ...]:
        if place == "DEREF":
            return self._cell_names or self.local_names
        return self.local_names if place == "FAST" else self.names

    @cached_property
    def is_module(self) -> bool:
        return not self._field(self._objects.layout.code_flags) & _HAS_FAST_LOCALS

    @cached_property
    def program(self) -> Program | None:
        objects, layout = self._objects, self._objects.layout
        try:
            if layout.code_handlers is None:
                code, handlers = (
                    objects.bytes_of(self._field(layout.code_instructions), _LONGEST_CODE),
                    b"",
                )
            else:
                size = 2 * objects.field(self.address, 16)
                if size > _LONGEST_CODE:
                    return None
                code = objects.memory.read(self.address + layout.code_instructions, size)
                handlers = objects.bytes_of(self._field(layout.code_handlers), _LONGEST_CODE)
            stack_size = self._field(layout.code_stack_size) & 0xFFFFFFFF
            return program_of(layout.minor, code, handlers, stack_size)
        except BadRead:
            return None


class LiveFrame:
    """Good for one look. What it reads, it reads once."""

    def __init__(self, objects: Objects, address: int, head: bytes, code: Code) -> None:
        layout = objects.layout
        self._objects = objects
        self.address = address
        self.code = code
        self._globals: int = struct.unpack_from("<Q", head, layout.frame_globals)[0]
        self.position = position_in(head, code.address, objects)

    @property
    def place(self) -> Frame:
        return self.code.frame_at(self.position)

    def _raw_slots(self, first: int, count: int) -> tuple[int, ...]:
        start = self.address + self._objects.layout.frame_slots + 8 * first
        return words(self._objects.memory, start, count) if count else ()

    def _slots(self, first: int, count: int) -> list[int]:
        # From 3.14 the lowest bit marks a borrowed reference, and both mark a bare integer.
        return [0 if slot & 2 else slot & ~1 for slot in self._raw_slots(first, count)]

    def items_taken(self, loop: ForLoop) -> int | None:
        """Return a loop's index, where it keeps a sequence and an index in place of an iterator."""
        if not loop.may_keep_index:
            return None
        (slot,) = self._raw_slots(len(self.code.local_names) + loop.slot + 1, 1)
        return slot >> 2 if slot & 3 == 3 else None

    @cached_property
    def own_slots(self) -> list[int]:
        return self._slots(0, len(self.code.local_names))

    @cached_property
    def globals(self) -> dict[str, int]:
        return self.current_globals()

    def current_globals(self) -> dict[str, int]:
        """Read them anew. This also works once the frame itself has ended."""
        return self._objects.entries(self._globals)

    @cached_property
    def variables(self) -> dict[str, int]:
        """Its locals, or at a module's level the globals."""
        found = dict(self.globals) if self.code.is_module else {}
        for name, address in zip(self.code.local_names, self.own_slots, strict=True):
            if address := self._outside_its_cell(address):
                found[name] = address
        return found

    def current(self, name: str) -> int:
        """Read anew what a variable that its code uses holds, or 0."""
        # In 3.10 an argument that a closure uses has two slots, and is in the later one.
        slots = [at for at, own in enumerate(self.code.local_names) if own == name]
        held = self._outside_its_cell(self._slots(slots[-1], 1)[0]) if slots else 0
        return held or (self.current_globals().get(name, 0) if name in self.code.names else 0)

    def _outside_its_cell(self, address: int) -> int:
        is_cell = address and self._is_cell(address)
        return self._objects.field(address, 16) if is_cell else address

    def _is_cell(self, address: int) -> bool:
        try:
            return self._objects.type_of(address).name == "cell"
        except BadRead:
            code = word(self._objects.memory, self.address + self._objects.layout.frame_code)
            if code & ~1 != self.code.address:
                raise FrameHasReturned from None
            # The job has just replaced this variable. The frame's others are still good.
            return False

    @cached_property
    def operands(self) -> list[int]:
        """The value stack as its instruction found it, from the bottom."""
        program = self.code.program
        depth = program.at(self.position).depth if program else None
        return self._slots(len(self.code.local_names), depth or 0)

    def _ahead(self) -> tuple[Instruction, ...]:
        """The instructions that may still run."""
        program, at = self.code.program, self.position
        return (*program.in_loops_around(at), *program.after(at)) if program else ()

    def may_assign(self, names: set[str]) -> bool:
        """Where another thread would see it."""
        if names.isdisjoint((*self.code.names, *self.code.local_names)):
            return False
        return not names.isdisjoint(self.code.accessed(self._ahead(), "STORE", SHARED))

    def globals_in_use(self) -> list[int]:
        """Those that its code names. Of a module's code, only the part that may still run."""
        names: Iterable[str] = self.code.names
        if self.code.is_module and self.code.program:
            names = sorted(self.code.accessed(self._ahead(), "LOAD", ("NAME",)))
        return [self.globals[name] for name in names if name in self.globals]

    @property
    def assigned_in_loop(self) -> set[str]:
        """The variables that the loops around its instruction assign to."""
        return self.code.assigned_in_loop(self.position)

    def assigned_in_new_loops(self, earlier: "LiveFrame") -> set[str]:
        """The variables that are assigned in the loops that it has entered since that look."""
        program = self.code.program
        loops = program.in_loops_entered_since(earlier.position, self.position) if program else []
        return self.code.accessed(loops, "STORE", VARIABLES)

    def adds_up(self, name: str) -> bool:
        """Whether a loop around its instruction adds to the variable with `+=`."""
        program = self.code.program
        loops = program.in_loops_around(self.position) if program else []
        return any(
            _adds(add) and name in self.code.accessed([store], "STORE", VARIABLES)
            for add, store in itertools.pairwise(loops)
        )

    @property
    def named_in_loops(self) -> set[str]:
        """Every variable and attribute that the loops around its instruction use."""
        loops = self.code.program.in_loops_around(self.position) if self.code.program else []
        places = *VARIABLES, *SHARED
        return self.code.accessed(loops, "LOAD", places) | self.code.accessed(
            loops, "STORE", places
        )

    @property
    def loop_lines(self) -> tuple[int, ...]:
        starts = self.code.program.loop_starts(self.position) if self.code.program else ()
        return tuple(self.code.frame_at(start).line for start in starts)

    def watched_in_loop(self, places: Iterable[str]) -> set[str]:
        """What its innermost loop reads, and leaves to others to change."""
        code, program = self.code, self.code.program
        loop = program.in_innermost_loop(self.position) if program else ()
        return code.accessed(loop, "LOAD", places) - code.accessed(loop, "STORE", places)


def _adds(own: Instruction) -> bool:
    return own.name == "INPLACE_ADD" or (own.name, own.argument) == ("BINARY_OP", _INPLACE_ADD)


def position_in(head: bytes, code: int, objects: Objects) -> int:
    """Of the instruction of the frame that begins with `head`, in units of two bytes."""
    layout = objects.layout
    if layout.minor == 10:
        return int(struct.unpack_from("<i", head, layout.frame_instruction)[0])
    pointer: int = struct.unpack_from("<Q", head, layout.frame_instruction)[0]
    start = code + layout.code_instructions
    if layout.frame_copy and layout.code_copies:
        (copy,) = struct.unpack_from("<i", head, layout.frame_copy)
        if copy:  # The array of copies begins with its length.
            copies = word(objects.memory, code + layout.code_copies)
            start = word(objects.memory, copies + 8 + 8 * copy)
    position = (pointer - start) // 2
    if not -1 <= position < _LONGEST_CODE:
        raise BadRead("an instruction outside its code")
    return position
