"""Finds the network ports that this host's ranks use, and samples them."""

import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from gputop_dist.errors import raise_if_ours
from gputop_dist.model.network import Port, PortState
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.linux import netlink, procfs, sockets
from gputop_dist.probes.network import interfaces, rdma
from gputop_dist.probes.network.reading import PortReading
from gputop_dist.probes.process import Process
from gputop_dist.sources.lanes import Lane, run_all
from gputop_dist.sources.local.port_meter import PortMeter

# A job makes its connections early, so an old one's descriptors are listed rarely.
_SEARCH_SHARE_OF_AGE, _LONGEST_SEARCH_PAUSE = 0.25, 30.0
_FULL_READ_SECONDS = 5.0
_STUCK_SECONDS = 5.0
_STUCK = Unavailable("network", "a port's driver does not answer", "look for its errors in `dmesg`")
_OUT_OF_REACH = Unavailable(
    "network",
    "the job's network interfaces cannot be read from here",
    "run the monitor inside the job's container, or with sudo",
)
_NO_SYSFS = Unavailable(
    "network",
    "the job's RDMA devices are not in /sys/class/infiniband",
    "mount the host's /sys under a folder, and name that in GPUTOP_DIST_HOST_ROOT",
)


class _UsedPort(PortMeter):
    """A port stays in use once it has been, as a cut link ends the connections that showed it."""

    def __init__(self) -> None:
        super().__init__()
        self.users: set[Process] = set()
        self.joins_ranks_here = False


_Connection = tuple[_UsedPort, sockets.End, sockets.End]
"""Its port, its near end and its far end."""


class _Namespace:
    """The plain interfaces of one network namespace."""

    def __init__(self) -> None:
        self.members: list[Process] = []
        self.ports = defaultdict[int | bytes, _UsedPort](_UsedPort)
        """By index, or by an address of the job's that no interface has."""
        self._indices: dict[bytes, int] = {}

    def search(self, inodes: Mapping[Process, list[int]]) -> list[_Connection]:
        """Note each port's users, and return their connections."""
        ends, found = sockets.connections(self.members[0].pid), []
        with netlink.connect(netlink.ROUTE, self.members[0].pid) as kernel:
            self._indices |= interfaces.indices_by_address(kernel)
        for process in self.members:
            for near, far in filter(None, map(ends.get, inodes[process])):
                # What a host sends to any address of its own goes through its loopback.
                is_local = far.address in self._indices or far.address == near.address
                is_local |= len(far.address) == 4 and far.address[0] == 127
                index = interfaces.LOOPBACK if is_local else self._indices.get(near.address)
                port = self.ports[index or near.address]
                port.users.add(process)
                found.append((port, near, far))
        return found

    def read(self, now: float, in_full: bool) -> None:
        with netlink.connect(netlink.ROUTE, self.members[0].pid) as kernel:
            for key, port in self.ports.items():
                port.note(now, self._reading(kernel, key, port.reading, in_full))

    def _reading(
        self, kernel: socket.socket, key: int | bytes, before: PortReading | None, in_full: bool
    ) -> PortReading | None:
        if isinstance(key, int):
            return interfaces.read_interface(kernel, key, before, in_full)
        # An interface loses an address of DHCP's, or of IPv6, as it goes down.
        state: PortState = "up" if key in self._indices else "gone"
        return PortReading(interfaces.address_text(key), "interface", state)


class PortWatch:
    def __init__(self) -> None:
        self._lane = Lane()
        self._namespaces = defaultdict[str, _Namespace](_Namespace)
        self._devices: dict[str, list[tuple[rdma.RdmaPort, _UsedPort]]] = {}
        self._searched: list[Process] = []
        self._search_at = self._full_read_at = self._began_at = 0.0
        self._ports: tuple[Port, ...] | None = None
        self._gap: Unavailable | None = None

    def look(self, ranks: dict[Process, int], deadline: float) -> None:
        """`ranks` has the dead too, as a port may be why they died."""
        if not self._lane.busy:
            self._began_at = time.monotonic()
        run_all([(self._lane, partial(self._look, ranks))], deadline)

    @property
    def _is_stuck(self) -> bool:
        return self._lane.busy and time.monotonic() - self._began_at > _STUCK_SECONDS

    @property
    def ports(self) -> tuple[Port, ...] | None:
        return None if self._is_stuck else self._ports

    @property
    def gap(self) -> Unavailable | None:
        return _STUCK if self._is_stuck else self._gap

    def _look(self, ranks: dict[Process, int]) -> None:
        moment, now = time.monotonic(), time.time()
        if moment >= self._search_at or list(ranks) != self._searched:
            self._search([process for process in ranks if process.is_alive()])
            age = now - max((process.started_at for process in ranks), default=now)
            pause = min(_SEARCH_SHARE_OF_AGE * age, _LONGEST_SEARCH_PAUSE)
            self._searched, self._search_at = list(ranks), moment + pause
        if in_full := moment - self._full_read_at >= _FULL_READ_SECONDS:
            self._full_read_at = moment
        for namespace in self._namespaces.values():
            if namespace.members and namespace.ports:
                self._read(namespace, in_full)
        for device in self._devices.values():
            for probe, port in device:
                port.note(time.time(), probe.read(port.reading, in_full))
        found = tuple(self._used_by(ranks))
        self._ports = found if found or not self._gap else None

    def _read(self, namespace: _Namespace, in_full: bool) -> None:
        """Its last figures stay once its ranks are gone, as it is entered through one of them."""
        try:
            namespace.read(time.time(), in_full)
        except OSError as error:
            self._note_failure(error, namespace.members[0])

    def _note_failure(self, error: OSError, process: Process) -> None:
        raise_if_ours(error)
        stat = process.stat()
        if stat and not stat.exiting and stat.state != "Z":
            self._gap = _OUT_OF_REACH
        else:
            self._searched = []

    def _search(self, living: list[Process]) -> None:
        files = {p: [name for _, name in procfs.open_files(p.pid)] for p in living}
        self._gap = None
        for namespace in self._namespaces.values():
            namespace.members = []
        for process, names in files.items():
            try:
                self._namespaces[netlink.namespace_of(process.pid)].members.append(process)
            except OSError as error:
                self._note_failure(error, process)
            for node in sorted(rdma.verbs_nodes_among(names)):
                if not self._devices.get(node):
                    self._devices[node] = [(own, _UsedPort()) for own in rdma.ports_behind(node)]
                self._gap = self._gap if self._devices[node] else _NO_SYSFS
                for _, port in self._devices[node]:
                    port.users.add(process)
        self._search_connections({p: sockets.inodes_among(names) for p, names in files.items()})

    def _search_connections(self, inodes: Mapping[Process, list[int]]) -> None:
        connections: list[_Connection] = []
        for namespace in self._namespaces.values():
            try:
                connections += namespace.search(inodes) if namespace.members else ()
            except OSError as error:
                self._note_failure(error, namespace.members[0])
                namespace.members = []
        near_ends = {near for _, near, _ in connections}
        for port, _, far in connections:
            port.joins_ranks_here |= far in near_ends

    def _used_by(self, ranks: dict[Process, int]) -> Iterator[Port]:
        """This also forgets the ranks of earlier attempts."""
        used = [port for space in self._namespaces.values() for port in space.ports.values()]
        for device in self._devices.values():
            # A device with two ports is open even if one of them has never had a cable.
            cabled = [port for _, port in device if port.has_been_up]
            used += cabled or [port for _, port in device]
        names = set()
        for own in used:
            own.users &= ranks.keys()
            numbers = tuple(sorted(map(ranks.__getitem__, own.users)))
            if own.port and numbers:
                # Ranks of one host may each have a namespace, with an eth0 in each.
                name = own.port.name
                name = f"{name}@rank{numbers[0]}" if name in names else name
                names.add(name)
                yield replace(
                    own.port, name=name, ranks=numbers, joins_ranks_here=own.joins_ranks_here
                )
