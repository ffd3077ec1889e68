"""Makes the most of our own resource limits, and refuses those under which nothing would work."""

import contextlib
import resource
import threading

from gputop_dist.errors import SHORT_OF_FILES, SHORT_OF_MEMORY, Shortage

_LEAST_FILES = 32
_LEAST_MEMORY = 128 << 20
_SMALL_STACK = 1 << 20
_M_ARENA_MAX = -8


def prepare(starts_a_job: bool) -> None:
    if not starts_a_job:
        allow_many_files()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < _LEAST_FILES:
        raise Shortage(*SHORT_OF_FILES)
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    memory = min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)
    if memory is not None:
        # With less, the interpreter itself fails in ways that cannot be caught.
        if memory < _LEAST_MEMORY:
            raise Shortage(*SHORT_OF_MEMORY)
        threading.stack_size(_SMALL_STACK)  # By default each takes 8 MiB of addresses.
    import ctypes

    # By default each thread has a heap of its own, with 64 MiB of addresses and its own slack.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def allow_many_files() -> None:
    """Each rank, worker and node takes some, and the usual soft limit is 1,024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def most_files() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
