"""Follows references from one Python object to others. What cannot be read leads nowhere."""

import contextlib
from collections.abc import Collection, Iterable

from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory.reading import BadRead, word

_MOST_REACHED = 400
_DEEPEST_ATTRIBUTE = 3
_MOST_ITEMS = 16


def attributes_of(objects: Objects, address: int) -> dict[str, int]:
    with contextlib.suppress(BadRead):
        return objects.attributes(address) if address else {}
    return {}


def bound_to(objects: Objects, address: int) -> int:
    """Return a built-in method's object, or else the object itself. Raises BadRead.

    A `with` block keeps only its lock's method on the value stack.
    """
    is_method = address and "builtin_function_or_method" in objects.type_of(address).lineage
    return word(objects.memory, address + 24) if is_method else address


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
        if kind.name not in ("module", "function"):
            return [at for name, at in attributes_of(objects, address).items() if name in names]
    return ()
