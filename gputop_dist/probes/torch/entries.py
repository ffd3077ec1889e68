"""Decodes the slots of a flight recorder ring."""

import struct
from collections.abc import Callable, Mapping, Sequence

from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import Collective, Operation, Shape
from gputop_dist.probes.collectives import Naming
from gputop_dist.probes.cpython.layouts import Release
from gputop_dist.probes.memory.containers import string_in, vector_bytes
from gputop_dist.probes.memory.reading import BadRead, Memory
from gputop_dist.probes.torch.layouts import DTYPES, LARGEST_COUNT, RingLayout
from gputop_dist.probes.torch.tracebacks import Tracebacks

_MOST_TENSORS = 4096
_SHOWN_TENSORS = 8
_EARLIEST_NS, _LATEST_NS = 10**18, 10**19 // 2
_QWORD = struct.Struct("<Q")
_TWO_QWORDS = struct.Struct("<QQ")
_SMALL_VECTOR = struct.Struct("<QI")
_OPTIONAL_TIME = struct.Struct("<q?")
_OPTIONAL_FLOAT = struct.Struct("<f?")

Annotate = Callable[[Sequence[Frame]], Sequence[Frame]]


class EntryDecoder:
    """Decodes the entries of one sample. What it caches by address does not outlive it."""

    def __init__(
        self,
        memory: Memory,
        layout: RingLayout,
        python: Release | None,
        members: Mapping[str, tuple[int, ...] | None],
        annotate: Annotate,
        naming: Naming,
    ) -> None:
        self._memory = memory
        self._layout = layout
        self._tracebacks = Tracebacks(memory, python, naming) if python else None
        self._members = members
        self._annotate = annotate
        self._naming = naming
        self.operations: dict[object, Operation] = {}
        """By their raw bytes, which hold addresses of code. A ring may hand on those that last."""

    def decode(self, slot: bytes, address: int, entry_id: int) -> Collective:
        layout = self._layout
        seq, p2p_seq = _TWO_QWORDS.unpack_from(slot, layout.seq)
        (created,) = _QWORD.unpack_from(slot, layout.created)
        if not (
            _EARLIEST_NS < created < _LATEST_NS
            and max(seq, p2p_seq) < LARGEST_COUNT
            and slot[layout.retired] <= 1
            and slot[layout.is_p2p] <= 1
        ):
            raise BadRead("not a recorder entry")
        completed, has_completed = _OPTIONAL_TIME.unpack_from(slot, layout.completed)
        milliseconds, has_duration = _OPTIONAL_FLOAT.unpack_from(slot, layout.duration)
        return Collective(
            entry_id,
            self._operation(slot, address),
            seq,
            p2p_seq,
            created / 1e9,
            bool(slot[layout.retired]),
            completed / 1e9 if has_completed and _EARLIEST_NS < completed < _LATEST_NS else None,
            milliseconds / 1e3 if has_duration and 0 <= milliseconds < 1e9 else None,
        )

    def _operation(self, slot: bytes, address: int) -> Operation:
        """Most entries repeat an earlier one, so their bytes are compared before any decoding."""
        layout, memory, cow = self._layout, self._memory, self._layout.cow_strings
        begin, end = _TWO_QWORDS.unpack_from(slot, layout.input_dtypes)
        (traceback,) = _QWORD.unpack_from(slot, layout.traceback)
        raw = (
            string_in(memory, slot, layout.group_name, address, cow),
            string_in(memory, slot, layout.profiling_name, address, cow),
            self._small_vector(slot, address, layout.input_dims, layout.dim_size),
            self._small_vector(slot, address, layout.sizes, 8),
            vector_bytes(memory, begin, end, 1, _MOST_TENSORS),
            self._tracebacks.raw(traceback) if self._tracebacks else b"",
            _QWORD.unpack_from(slot, layout.timeout)[0] if layout.timeout else 0,
            _QWORD.unpack_from(slot, layout.thread)[0] if layout.thread else None,
        )
        # The registry keeps one tuple for each set of members.
        key = raw, id(self._members.get(raw[0]))
        operation = self.operations.get(key)
        if operation is None:
            operation = self.operations[key] = self._decoded(*raw)
        return operation

    def _decoded(
        self, group: str, name: str, dims: bytes, sizes: bytes, dtypes: bytes, traceback: bytes,
        timeout: int, thread: int | None,
    ) -> Operation:  # fmt: skip
        if ":" not in name or not name.isprintable():
            raise BadRead("not an operation's name")
        ranks = _integers(dims, self._layout.dim_size)
        shapes = _shapes(ranks, _integers(sizes, 8), len(dtypes))
        codes = dtypes[:_SHOWN_TENSORS]
        return self._naming.operation(
            name,
            group,
            self._members.get(group),
            self._frames(traceback),
            shapes,
            tuple(DTYPES[code] if code < len(DTYPES) else f"dtype{code}" for code in codes),
            timeout / 1e3 if 0 < timeout < LARGEST_COUNT else None,
            thread,
        )

    def _frames(self, traceback: bytes) -> Sequence[Frame] | None:
        try:
            return self._annotate(self._tracebacks.resolve(traceback)) if self._tracebacks else None
        except BadRead:
            # A Python whose code objects we do not know costs the call site, not the entry.
            return None

    def _small_vector(self, slot: bytes, address: int, offset: int, width: int) -> bytes:
        begin, count = _SMALL_VECTOR.unpack_from(slot, offset)
        if count > 16 * _MOST_TENSORS:
            raise BadRead(f"a vector of {count} items")
        inline, size = offset + 16, count * width
        if begin == address + inline and inline + size <= len(slot):
            return slot[inline : inline + size]
        return self._memory.read(begin, size)


def _integers(data: bytes, width: int) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // width}{'q' if width == 8 else 'i'}", data)


def _shapes(ranks: tuple[int, ...], sizes: tuple[int, ...], tensors: int) -> tuple[Shape, ...]:
    if tensors != len(ranks) or sum(ranks) > len(sizes) or min(ranks + sizes + (0,)) < 0:
        raise BadRead("shapes that do not add up")
    shapes, at = [], 0
    for dimensions in ranks[:_SHOWN_TENSORS]:
        shapes.append(sizes[at : at + dimensions])
        at += dimensions
    return tuple(shapes)
