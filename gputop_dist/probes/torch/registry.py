"""torch's registry of process groups, with each group's members and counters."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputop_dist.model.snapshot import Group
from gputop_dist.model.units import LARGEST_WORLD
from gputop_dist.probes.memory.containers import (
    DEQUE_SIZE,
    MAP_NODE_VALUE,
    deque_is_empty,
    hash_nodes,
    map_nodes,
    string_at,
    string_size,
    type_name,
    vector_bytes,
)
from gputop_dist.probes.memory.reading import BadRead, Memory, is_pointer, word, words
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.layouts import LARGEST_COUNT
from gputop_dist.probes.torch.queues import READERS, Queued, StreamQueues, WorkList
from gputop_dist.probes.torch.stores import store_address

_BACKEND_CLASSES = {
    b"N4c10d16ProcessGroupGlooE": "gloo",
    b"N4c10d16ProcessGroupNCCLE": "nccl",
    b"N4c10d5nccl216ProcessGroupNCCLE": "nccl2",
    b"N4c10d5nccl220ProcessGroupNCCLLazyE": "nccl-lazy",
    b"N4c10d15ProcessGroupMPIE": "mpi",
    b"N4c10d15ProcessGroupUCCE": "ucc",
}
_DEBUG_WRAPPER = b"N4c10d19ProcessGroupWrapperE"
_GROUP_WORDS = 44
_BACKEND_WORDS = 96
_OPTIONS_WORDS = 40
_MOST_GLOO_WORKERS = 1024
_LONGEST_TIMEOUT = 1 << 40


class CounterOffsets(NamedTuple):
    gloo_tag: int | None
    gloo_seq: int | None
    gpu_seq: Callable[[str], int | None]
    """This and the next take a backend's name."""
    work_seq: Callable[[str], int | None]
    behind_mutexes: layouts.BehindMutexes


class _Backend(NamedTuple):
    address: int
    head: bytes
    """Its vtable pointer, rank and size, which show that it is still the same object."""
    rank: int
    group: Group
    gpu_seq: int | None
    queue: WorkList | StreamQueues | None


def _group_of(memory: Memory, node: int, cow: bool) -> int:
    """A registry node holds a name, and then the address of its group."""
    return word(memory, node + MAP_NODE_VALUE + string_size(cow))


def uses_cow_strings(memory: Memory, node: int) -> bool:
    """Tells the two string ABIs apart by where a registry node keeps its group."""
    for cow in (False, True):
        if b"ProcessGroup" in type_name(memory, _group_of(memory, node, cow)):
            return cow
    raise BadRead("not a registry of process groups")


class Registry:
    def __init__(self, memory: Memory, address: int, offsets: CounterOffsets) -> None:
        self._memory = memory
        self._address = address
        self._offsets = offsets
        self._cow: bool | None = None
        self._backends: dict[tuple[int, bytes], list[_Backend]] = {}
        self._members: dict[tuple[int, ...], tuple[int, ...]] = {}

    def read(self) -> tuple[int | None, tuple[Group, ...]]:
        """The process's global rank, and its groups."""
        nodes = map_nodes(self._memory, self._address)
        if nodes and self._cow is None:
            self._cow = uses_cow_strings(self._memory, nodes[0])
        cow = bool(self._cow)
        known, self._backends = self._backends, {}
        for node in nodes:
            key = node, self._memory.read(node + MAP_NODE_VALUE, string_size(cow) + 8)
            backends = known.get(key)
            if not backends or any(self._head(b.address) != b.head for b in backends):
                backends = self._inspect(node, cow)
            self._backends[key] = backends
        found = [backend for backends in self._backends.values() for backend in backends]
        found.sort(key=lambda backend: (len(backend.group.name), backend.group.name))
        world = max(found, key=lambda backend: backend.group.size, default=None)
        if world is None:
            return None, ()
        rank = world.group.members[world.rank] if world.group.members else world.rank
        return rank, tuple(self._with_counters(backend) for backend in found)

    def store_address(self) -> str | None:
        """That of the first group, which the others' stores are prefixes of."""
        cow = bool(self._cow)
        nodes = {b.group.name: key[0] for key, found in self._backends.items() for b in found}
        if not nodes:
            return None
        node = nodes[min(nodes, key=lambda name: (len(name), name))]
        return store_address(self._memory, _group_of(self._memory, node, cow), cow)

    def _head(self, address: int) -> bytes:
        head = self._memory.read(address, layouts.BACKEND_RANK + 8)
        return head[:8] + head[layouts.BACKEND_RANK :]

    def _inspect(self, node: int, cow: bool) -> list[_Backend]:
        memory = self._memory
        name = string_at(memory, node + MAP_NODE_VALUE, cow)
        process_group = _group_of(memory, node, cow)
        backends = []
        for address in self._backend_addresses(process_group, name, cow):
            description = string_at(memory, address + layouts.BACKEND_NAME + string_size(cow), cow)
            if type_name(memory, address) == _DEBUG_WRAPPER:
                address = next(self._pointees(address, *_BACKEND_CLASSES), address)
            kind = _BACKEND_CLASSES.get(type_name(memory, address), "other")
            rank, size = struct.unpack("<ii", memory.read(address + layouts.BACKEND_RANK, 8))
            if not 0 <= rank < size <= LARGEST_WORLD:
                raise BadRead(f"rank {rank} of {size}")
            members, timeout = self._options(address, size)
            if members is None and (name == "0" or description == "default_pg"):
                members = tuple(range(size))
            if members is not None:
                members = self._members.setdefault(members, members)
            group = Group(name, description, kind, size, members, timeout=timeout)
            gpu_seq = self._offsets.gpu_seq(kind)
            queue = self._queue(kind, address, gpu_seq)
            backends.append(_Backend(address, self._head(address), rank, group, gpu_seq, queue))
        return backends

    def _queue(
        self, kind: str, address: int, counter_at: int | None
    ) -> WorkList | StreamQueues | None:
        with contextlib.suppress(BadRead):
            if counter_at and (seq_at := self._offsets.work_seq(kind)):
                return READERS[kind](
                    self._memory, address, counter_at, seq_at, self._offsets.behind_mutexes
                )
        return None

    def _backend_addresses(self, process_group: int, name: str, cow: bool) -> list[int]:
        """The group's map of backends moves between releases, so it is found by what it holds."""
        fields = words(self._memory, process_group, _GROUP_WORDS)
        for first, count in itertools.pairwise(fields):
            if not (is_pointer(first) and 1 <= count <= 8):
                continue
            try:
                nodes = list(hash_nodes(self._memory, first))
                found = dict.fromkeys(word(self._memory, node + 16) for node in nodes)
                if len(nodes) == count and all(self._is_backend(at, name, cow) for at in found):
                    return list(found)
            except BadRead:
                continue
        return []

    def _is_backend(self, address: int, name: str, cow: bool) -> bool:
        return b"c10d" in type_name(self._memory, address) and (
            string_at(self._memory, address + layouts.BACKEND_NAME, cow) == name
        )

    def _pointees(self, address: int, *endings: bytes) -> Iterator[int]:
        """The objects that the one at `address` points to, whose class names end as given."""
        for field in words(self._memory, address, _BACKEND_WORDS)[1:]:
            if type_name(self._memory, field).endswith(endings):
                yield field

    def _options(self, backend: int, size: int) -> tuple[tuple[int, ...] | None, float | None]:
        """The members that they list, and the timeout."""
        # A nested class `Options`, or from torch 2.16 nccl2's `NCCLOptions`.
        options = next(self._pointees(backend, b"OptionsE"), None)
        if options is None:
            return None, None
        fields = words(self._memory, options, _OPTIONS_WORDS)
        milliseconds = fields[layouts.OPTIONS_TIMEOUT // 8]
        timeout = milliseconds / 1e3 if 0 < milliseconds < _LONGEST_TIMEOUT else None
        for begin, end, capacity in zip(fields, fields[1:], fields[2:], strict=False):
            if is_pointer(begin) and end - begin == 8 * size and capacity >= end:
                members = words(self._memory, begin, size)
                if max(members) < LARGEST_WORLD and len(set(members)) == size:
                    return members, timeout
        return None, timeout

    def _gloo_has_work(self, tag: int) -> bool | None:
        """From its queue, and its workers' slots, which follow the queue.

        Its status will not do: that names whichever call ended last, and calls end in any order.
        """
        try:
            block = self._memory.read(tag + layouts.GLOO_QUEUE_AFTER_TAG, DEQUE_SIZE + 16)
            begin, end = struct.unpack_from("<QQ", block, DEQUE_SIZE)
            slots = vector_bytes(self._memory, begin, end, 8, _MOST_GLOO_WORKERS)
            return not deque_is_empty(block) or any(slots)
        except BadRead:
            return None

    def _with_counters(self, backend: _Backend) -> Group:
        group, offsets = backend.group, self._offsets
        issued, p2p_count, queued = None, 0, Queued()
        if group.backend == "gloo" and offsets.gloo_tag and offsets.gloo_seq:
            issued, p2p_count = self._gloo_counters(backend, offsets.gloo_tag, offsets.gloo_seq)
            queued = Queued(self._gloo_has_work(backend.address + offsets.gloo_tag))
        elif backend.gpu_seq:
            with contextlib.suppress(BadRead):
                queued = backend.queue.read() if backend.queue else queued
            issued = word(self._memory, backend.address + backend.gpu_seq)
        if issued is not None and issued >= LARGEST_COUNT:
            raise BadRead(f"a count of {issued}")
        return Group(
            group.name, group.description, group.backend, group.size, group.members,
            issued, p2p_count, queued.in_flight, group.timeout, queued.completed, queued.oldest,
        )  # fmt: skip

    def _gloo_counters(self, backend: _Backend, tag_at: int, seq_at: int) -> tuple[int, int]:
        """The tag counts collectives alone; the sequence number counts sends and recvs too."""
        counters = self._memory.read(backend.address, max(tag_at + 4, seq_at + 8))
        (tag,) = struct.unpack_from("<I", counters, tag_at)
        (seq,) = struct.unpack_from("<Q", counters, seq_at)
        return tag, min(max(0, seq - tag), LARGEST_COUNT)
