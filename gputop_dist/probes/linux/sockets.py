"""The byte counts of a process's TCP sockets, which the kernel gives to any user (sock_diag(7))."""

import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from gputop_dist.errors import if_readable
from gputop_dist.probes.linux import procfs

# linux/netlink.h, sock_diag.h, inet_diag.h and tcp.h
_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1
_REQUEST = struct.Struct("=IHH8x BBBxI48x")
_MESSAGE, _ATTRIBUTE = struct.Struct("=IH10x"), struct.Struct("=HH")
_INODE = struct.Struct("=68xI")
_TCP_INFO = struct.Struct("=44xI4xI64xQQ")
_PATIENCE_SECONDS = 0.5
_SHARED_SECONDS = 0.05
"""The ranks of one look share one list of the host's sockets."""


class Traffic(NamedTuple):
    bytes_moved: int
    last_at: float


_listed: tuple[float, dict[int, Traffic]] = -_SHARED_SECONDS, {}
_listing = threading.Lock()


def traffic_of(pid: int) -> dict[int, Traffic]:
    """By inode. It is empty for a process in another network namespace than ours."""
    global _listed
    with _listing:
        if time.monotonic() - _listed[0] >= _SHARED_SECONDS:
            found = dict(
                row for family in (socket.AF_INET, socket.AF_INET6) for row in _all(family)
            )
            _listed = time.monotonic(), found
        found = _listed[1]
    names = (name for _, name in procfs.open_files(pid) if name.startswith("socket:["))
    return {inode: found[inode] for inode in (int(name[8:-1]) for name in names) if inode in found}


def _all(family: int) -> Iterator[tuple[int, Traffic]]:
    request = _REQUEST.pack(
        _REQUEST.size, _BY_FAMILY, _DUMP_REQUEST,
        family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED,
    )  # fmt: skip
    with if_readable(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.settimeout(_PATIENCE_SECONDS)
        kernel.send(request)
        while reply := kernel.recv(1 << 16):
            now = time.time()
            for kind, body in _parts(reply, _MESSAGE):
                if kind != _BY_FAMILY:  # The list has ended, or was refused.
                    return
                info = dict(_parts(body[_INODE.size :], _ATTRIBUTE)).get(_INFO, b"")
                if len(info) >= _TCP_INFO.size:
                    since_sent, since_received, sent, received = _TCP_INFO.unpack_from(info)
                    last_at = now - min(since_sent, since_received) / 1e3
                    yield _INODE.unpack_from(body)[0], Traffic(sent + received, last_at)


def _parts(data: bytes, head: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the body of each message, or of each attribute."""
    at = 0
    while at + head.size <= len(data):
        length, kind = head.unpack_from(data, at)
        yield kind, data[at + head.size : at + length]
        at += max(head.size, length + -length % 4)
