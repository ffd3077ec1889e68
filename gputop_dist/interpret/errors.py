"""What the exception of a dead rank means."""

import re
from functools import lru_cache

from gputop_dist.model.snapshot import Exit
from gputop_dist.model.state import Death, Error

# Files without a folder are under torch/csrc/distributed/c10d.
_PATTERNS: dict[Error, tuple[str, ...]] = {
    "timeout": (
        "Timed out (waiting|after)",  # gloo/transport/tcp/unbound_buffer.cc, TCPStore.cpp
        "collective operation timeout",  # ProcessGroupNCCL.cpp
        "wait timeout|Socket Timeout",  # TCPStore.cpp, Utils.hpp
        "client socket has timed out",  # socket.cpp
        "failed to pass monitoredBarrier",  # ProcessGroupGloo.cpp
        "RendezvousTimeout",  # torch/distributed/elastic/rendezvous/api.py
    ),
    "wrong_size": (
        r"op\.preamble\.length <= op\.nbytes",  # gloo/transport/tcp/pair.cc
        "Detected mismatch between collectives",  # ProcessGroupWrapper.cpp
    ),
    "lost_peer": (
        "(?i)Connection (closed|reset) by (remote )?peer|Broken pipe",  # the same pair.cc, and libc
        "(?i)Socket (closed|unexpectedly closed)|Read error",  # the same pair.cc
        "(?i)ncclRemoteError|remote process exited",  # NCCLUtils.cpp
        "(?i)Failed to recv|Connection was likely closed",  # Utils.hpp
    ),
    "interrupt": ("KeyboardInterrupt",),
}


def death_of(rank: int, exit: Exit) -> Death:
    errors = _errors_in(exit.exception or "")
    return Death(rank, exit.time, exit.code, exit.exception, errors, exit.oom_killed, exit.alone)


@lru_cache(maxsize=256)
def _errors_in(text: str) -> frozenset[Error]:
    found = {error for error, rows in _PATTERNS.items() if any(re.search(r, text) for r in rows)}
    if "timeout" in found:
        found.discard("lost_peer")  # It gave up on a peer that was still there.
    return frozenset(found)
