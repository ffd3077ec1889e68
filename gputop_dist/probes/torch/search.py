"""Finds torch's variables by their shape, in a build whose symbols are stripped or renamed."""

from collections.abc import Iterator

from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.containers import hash_nodes, map_nodes, string_at
from gputop_dist.probes.memory.reading import BadRead, Memory, is_pointer, word
from gputop_dist.probes.torch.layouts import BehindMutexes
from gputop_dist.probes.torch.registry import uses_cow_strings
from gputop_dist.probes.torch.ring import read_header


def named_recorders(memory: Memory, table: int) -> list[int]:
    """The recorders in the hash map from backend name to recorder."""
    recorders = []
    for node in hash_nodes(memory, word(memory, table + 16)):
        if not string_at(memory, node + 8, cow=False).isprintable():
            raise BadRead("not a backend's name")
        recorders.append(word(memory, node + 40))
    return recorders


class Variables:
    """One look at a library's static variables."""

    def __init__(self, memory: Memory, base: int) -> None:
        self._memory = memory
        self._start, size = elf.bss(memory, base)
        self._words = memoryview(memory.read(self._start, size)).cast("Q").tolist()

    def registry(self) -> int | None:
        """A std::map's root points back at it, and this map's values are process groups."""
        fields = self._words
        for at, (root, count) in enumerate(zip(fields[2:], fields[5:], strict=False)):
            if 0 < count < 4096 and is_pointer(root):
                address = self._start + 8 * at
                try:
                    if word(self._memory, root + 8) == address + 8:
                        uses_cow_strings(self._memory, map_nodes(self._memory, address)[0])
                        return address
                except (BadRead, IndexError):
                    continue
        return None

    def recorders(self, offsets: BehindMutexes) -> list[int]:
        """Recorders that have entries. Each is a function's static, so it lies by a set guard."""
        found = []
        for candidate in self._candidates():
            try:
                header = read_header(self._memory, candidate, offsets)
            except BadRead:
                continue
            if header.enabled and header.total and header.end - header.begin >= 256:
                found.append(candidate)
        return list(dict.fromkeys(found))

    def _candidates(self) -> Iterator[int]:
        fields = self._words
        for at in (at for at, field in enumerate(fields) if field == 1):
            yield from filter(is_pointer, fields[max(0, at - 2) : at + 3])
        # A hash map's load factor is the float 1.0, 32 bytes in.
        for at in (at for at, field in enumerate(fields[4:]) if field == 0x3F800000):
            if 0 < fields[at + 3] <= 16:
                try:
                    yield from named_recorders(self._memory, self._start + 8 * at)
                except BadRead:
                    continue
