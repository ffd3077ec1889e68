"""Numbers by their paths of attributes. What cannot be read is None."""

import contextlib

from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.torch import tensors


class Values:
    """Good for one look, in which each object's attributes are read once."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._attributes: dict[int, dict[str, int]] = {}

    def attributes(self, address: int) -> dict[str, int]:
        if address not in self._attributes:
            self._attributes[address] = {}
            with contextlib.suppress(BadRead):
                self._attributes[address] = self.objects.attributes(address)
        return self._attributes[address]

    def at(self, address: int, path: str) -> int:
        for name in path.split("."):
            address = self.attributes(address).get(name, 0)
        return address

    def number(self, address: int) -> int | float | None:
        """That of a tensor too, if it has one element and is on the CPU."""
        with contextlib.suppress(BadRead):
            kind = self.objects.type_of(address)
            if tensors.is_tensor(kind.lineage):
                return tensors.value_of(self.objects.memory, address)
            found = self.objects.number(address, kind)
            return None if isinstance(found, bool) else found
        return None

    def count(self, address: int) -> int | None:
        found = self.number(address)
        return found if isinstance(found, int) and found >= 0 else None
