"""Process groups and the calls that ranks make in them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from gputop_dist.model.code import Frame, Owner, owner, site_of

HISTORY_DEPTH = 512
_LONGEST_PATH = 8
_BATCHES = "batches"

Shape = tuple[int, ...]


class Group(Struct, frozen=True, gc=False):
    """One backend of one process group, as one rank sees it."""

    name: str
    description: str
    backend: str
    size: int
    members: tuple[int, ...] | None
    """Global ranks in group order, if this rank knows them."""
    issued: int | None = None
    """Collectives issued so far. Send and recv are left out, so it compares across ranks."""
    p2p_count: int = 0
    """Sends and recvs so far, on a backend whose recorder leaves them out."""
    in_flight: bool | None = None
    """Whether the backend's own status shows unfinished work."""


class Operation(Struct, frozen=True, gc=False, cache_hash=True):
    """What was called, and from where. Every repeat of a call shares one of these."""

    group: str
    backend: str
    op: str
    peer: int | None = None
    shapes: tuple[Shape, ...] = ()
    dtypes: tuple[str, ...] = ()
    path: tuple[Frame, ...] = ()
    """The call site, then its callers of the same owner."""
    from_backward: bool = False
    timeout: float | None = None

    @property
    def site(self) -> Frame | None:
        return self.path[0] if self.path else None

    @property
    def is_p2p(self) -> bool:
        return self.op in ("send", "recv")

    @property
    def tensors(self) -> str:
        """Like `float32[4, 8]`."""
        pairs = zip(self.dtypes, self.shapes, strict=False)
        texts = [f"{dtype}{list(shape)}" for dtype, shape in pairs]
        return ", ".join(texts[:2]) + (", ..." if len(texts) > 2 else "")


class Collective(Struct, frozen=True, gc=False):
    """One flight recorder entry."""

    id: int
    """Unique in its rank. Neighbours in one recorder differ by one."""
    operation: Operation
    seq: int
    p2p_seq: int
    created: float
    retired: bool
    completed: float | None = None
    duration: float | None = None


_RECORDED_NAMES = {
    "_all_gather_base": "all_gather_into_tensor",
    "_allgather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "all_gather_single": "all_gather_into_tensor",
    "reduce_scatter_single": "reduce_scatter_tensor",
    "all_reduce_barrier": "barrier",
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "alltoall_base": "all_to_all_single",
    "sparse_all_reduce": "all_reduce",
    "recvAnySource": "recv",
}
# Backends record some functions under the name of the one that implements them.
_IMPLEMENTS = {
    "all_gather": ("all_gather_into_tensor",),
    "all_reduce": ("barrier", "reduce_scatter", "reduce_scatter_tensor"),
    "all_to_all": ("all_to_all_single",),
}
_FAMILIES = {
    "all_gather_into_tensor": "all_gather",
    "all_to_all_single": "all_to_all",
    "reduce_scatter_tensor": "reduce_scatter",
}


def op_name(recorded: str) -> str:
    return _RECORDED_NAMES.get(recorded, recorded)


def family(op: str) -> str:
    """Ops of one family may meet each other in one collective."""
    return _FAMILIES.get(op, op)


def in_c10d(file: str) -> bool:
    return file.endswith("/distributed/distributed_c10d.py")


def in_backward(file: str) -> bool:
    return file.endswith(("/torch/autograd/__init__.py", "/torch/autograd/graph.py"))


def operation_from_record(
    profiling_name: str,
    group: str,
    members: Sequence[int] | None,
    frames: Sequence[Frame],
    shapes: tuple[Shape, ...],
    dtypes: tuple[str, ...],
    timeout: float | None,
) -> Operation:
    """Interpret a recorder entry, whose name is like `gloo:barrier` or `nccl:recv 1<-0`."""
    backend, _, call = profiling_name.partition(":")
    recorded, _, route = call.partition(" ")
    op = op_name(recorded)
    caller = next((op_name(frame.function) for frame in frames if in_c10d(frame.file)), None)
    if caller in _IMPLEMENTS.get(op, ()):
        op = caller
    local_peer = route.replace("<-", "->").partition("->")[2]
    peer = None
    if members and local_peer.isdecimal() and int(local_peer) < len(members):
        peer = members[int(local_peer)]
    from_backward = any(in_backward(frame.file) for frame in frames)
    return Operation(
        group, backend, op, peer, shapes, dtypes, call_path(frames), from_backward, timeout
    )


def call_path(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    site = site_of(frames)
    if site is None or owner(site.file) is Owner.STDLIB:
        return ()
    same_owner = (frame for frame in frames if owner(frame.file) is owner(site.file))
    return tuple(same_owner)[:_LONGEST_PATH]


def _lane(operation: Operation) -> int | str | None:
    """Calls in one lane of a group finish in order. The end of a batch speaks for its calls."""
    return _BATCHES if operation.op == "coalesced" else operation.peer


def recent(entries: Iterable[Collective], depth: int) -> tuple[Collective, ...]:
    """The newest `depth` entries in order of issue, and older ones that may still be pending."""
    ordered = sorted(entries, key=attrgetter("id"))
    ordered.sort(key=attrgetter("created"))  # Two stable sorts cost less than one by a pair.
    older = [entry for entry in ordered[:-depth] if not entry.retired]
    if older:
        finished = {
            (entry.operation.group, _lane(entry.operation)): entry.id
            for entry in ordered
            if entry.retired
        }
        older = [
            entry
            for entry in older
            if all(
                entry.id > finished.get((entry.operation.group, lane), -1)
                for lane in (_lane(entry.operation), _BATCHES)
            )
        ]
    # The oldest pending entry is the stuck one, however far the CPU has run ahead of it.
    return (*older[:HISTORY_DEPTH], *ordered[-depth:])
