"""Ports on loopback that nothing else can take before a test's server listens there."""

import socket

_held = []


def reserved_port():
    """The kernel gives a bound port to nobody by chance, yet a server that names it may listen.

    That takes SO_REUSEADDR on both sockets, which torch's store and our other servers all set.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held.append(holder)
    return holder.getsockname()[1]


def release_ports():
    while _held:
        _held.pop().close()
