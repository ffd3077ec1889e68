"""How each backend of torch.distributed behaves."""

from functools import lru_cache

from msgspec import Struct

from gputop_dist.model.call_log import GroupId


class Backend(Struct, frozen=True, kw_only=True):
    on_stream: bool
    """Calls return at once and run in order on the GPU."""
    counts_transfers: bool = False
    """Sends and recvs leave no entry, but can be counted."""
    tracks_batches: bool = False
    """A batch of sends and recvs stays pending until it has finished."""
    has_watchdog_status: bool = False
    """Only its watchdog retires entries, and its status shows whether that has any in hand."""
    retire_delay: float = 0.0
    """How long a finished call can look pending, where that is more than a moment."""


# The files are under torch/csrc/distributed/c10d.
_NCCL2 = Backend(on_stream=True, retire_delay=1.0)
_BACKENDS = {
    # ProcessGroupGloo.cpp
    "gloo": Backend(on_stream=False, counts_transfers=True),
    # ProcessGroupMPI.cpp
    "mpi": Backend(on_stream=False),
    # ProcessGroupNCCL.cpp
    "nccl": Backend(on_stream=True, tracks_batches=True, has_watchdog_status=True),
    # nccl2/ProcessGroupNCCL.hpp, whose entries are made by hooks/FlightRecorderHook.hpp
    "nccl2": _NCCL2,
    # nccl2/ProcessGroupNCCLLazy.hpp
    "nccl-lazy": _NCCL2,
}
# Most of the rest, such as UCC and XCCL, drive accelerators.
_OTHER = Backend(on_stream=True)


def backend(name: str) -> Backend:
    return _BACKENDS.get(name, _OTHER)


@lru_cache(maxsize=1 << 16)
def group_id(name: str, backend_name: str, first_member: int | None) -> GroupId:
    known = backend(backend_name)
    return GroupId(name, backend_name, first_member, known.on_stream, known.retire_delay)
