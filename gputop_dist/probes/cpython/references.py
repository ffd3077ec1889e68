"""Follows references from one Python object to others. What cannot be read leads nowhere."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from gputop_dist.model.owners import Owner, owner
from gputop_dist.probes.cpython.frames import Code
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.cpython.runtime import Runtime
from gputop_dist.probes.memory.reading import BadRead, word

_MOST_REACHED = 400
_DEEPEST_ATTRIBUTE = 3
_MOST_ITEMS = 16
_MOST_FUNCTIONS = 64
# `__file__` is among the first few names that a module is given.
_MODULE_HEAD, _LONGEST_PATH = 12, 4096
# In PyFunctionObject and PyTypeObject, the same in every release with the GIL.
_FUNCTION_GLOBALS, _FUNCTION_CODE, _FUNCTION_CLOSURE = 16, 48, 72
_TYPE_BASE, _TYPE_DICT, _CELL_VALUE = 256, 264, 16


class Uses(NamedTuple):
    """What some code may use, itself or in the user's functions that it leads to."""

    names: set[str]
    objects: set[int]


def attributes_of(objects: Objects, address: int) -> dict[str, int]:
    with contextlib.suppress(BadRead):
        return objects.attributes(address) if address else {}
    return {}


def is_library(objects: Objects, address: int) -> bool:
    """Return whether this is a module other than the user's. Raises BadRead.

    To read the thousands of names in torch's would cost more than many samples do.
    """
    kind = objects.type_of(address)
    if "module" not in kind.lineage:
        return False
    head = objects.entries(word(objects.memory, address + kind.dict_offset), _MODULE_HEAD)
    file = objects.text(head["__file__"], _LONGEST_PATH) if "__file__" in head else None
    return file is None or owner(file) is not Owner.USER


def bound_to(objects: Objects, address: int) -> int:
    """Return a built-in method's object, or else the object itself. Raises BadRead.

    A `with` block keeps only its lock's method on the value stack.
    """
    is_method = address and "builtin_function_or_method" in objects.type_of(address).lineage
    return objects.field(address, 24) if is_method else address


def reached_from(objects: Objects, found: list[int], names: Collection[str]) -> set[int]:
    """Return these objects, and those that their items and their named attributes lead to."""
    reached = set[int]()
    for _ in range(_DEEPEST_ATTRIBUTE):
        fresh = [at for at in dict.fromkeys(found) if at and at not in reached]
        reached.update(fresh)
        found = [at for each in fresh[:_MOST_REACHED] for at in _parts(objects, each, names)]
    return reached.union(found)


def _parts(objects: Objects, address: int, names: Collection[str]) -> Iterable[int]:
    with contextlib.suppress(BadRead):
        kind = objects.type_of(address)
        if kind.name in ("list", "tuple"):
            return objects.items(address, _MOST_ITEMS)
        if kind.name == "dict":
            return list(objects.entries(address).values())[:_MOST_ITEMS]
        if kind.name == "function":
            closure = objects.field(address, _FUNCTION_CLOSURE)
            cells = objects.items(closure, _MOST_ITEMS) if closure else ()
            return [objects.field(cell, _CELL_VALUE) for cell in cells]
        if kind.name != "module":
            return [at for name, at in attributes_of(objects, address).items() if name in names]
    return ()


def uses_of(runtime: Runtime, variables: Mapping[str, int], names: set[str]) -> Uses:
    found, seen = Uses(set(names), set()), set[int]()
    due = [([variables[name] for name in sorted(names) if name in variables], names)]
    for roots, used in due:
        for holder in sorted(reached_from(runtime.objects, roots, used)):
            found.objects.add(holder)
            for code, own in users_functions(runtime, holder, used):
                if code.address not in seen and len(seen) < _MOST_FUNCTIONS:
                    seen.add(code.address)
                    found.names.update(code.names)
                    due.append(([holder, *(own.get(n, 0) for n in code.names)], set(code.names)))
    return found


def users_functions(
    runtime: Runtime, holder: int, names: Collection[str]
) -> Iterator[tuple[Code, dict[str, int]]]:
    """Yield the code and the globals of each of the user's functions that an object stands for."""
    objects = runtime.objects
    with contextlib.suppress(BadRead):
        for function in _functions_of(objects, holder, names):
            code = runtime.code_at(objects.field(function, _FUNCTION_CODE))
            if owner(code.file) is Owner.USER:
                yield code, objects.entries(objects.field(function, _FUNCTION_GLOBALS))


def _functions_of(objects: Objects, address: int, names: Collection[str]) -> list[int]:
    """Return a function itself, or the named functions of a module or an object."""
    kind, tables = objects.type_of(address), []
    if is_library(objects, address):
        return []
    if kind.name in ("function", "method"):
        found = [address if kind.name == "function" else objects.field(address, 16)]
    else:
        base = kind.address
        while base and objects.type_at(base).is_defined_in_python:
            tables.append(objects.entries(objects.field(base, _TYPE_DICT)))
            base = objects.field(base, _TYPE_BASE)
        tables += [objects.attributes(address)] if kind.name == "module" else []
        found = [at for own in tables for n, at in own.items() if n in names or n == "__call__"]
    return [at for at in found if objects.type_of(at).name == "function"]
