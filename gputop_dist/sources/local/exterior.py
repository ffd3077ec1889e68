"""Samples a rank whose memory may not be read, from what Yama leaves open in /proc."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gputop_dist.interpret.tables.thread_names import Role, role_of
from gputop_dist.model.exterior import Exterior, Motion
from gputop_dist.probes.linux import procfs, sockets, threads
from gputop_dist.probes.linux.wait_channels import wait_of
from gputop_dist.probes.process import Process


class _Totals(NamedTuple):
    ran: threads.Runtime
    role: Role
    motion: Motion


def has_joined_a_group(process: Process) -> bool:
    """A fork inherits no threads, so this tells a rank from its workers too."""
    stats = (procfs.stat(process.pid, tid) for tid in procfs.thread_ids(process.pid))
    return any(role_of(stat.name) in ("gloo", "nccl") for stat in stats if stat)


class ExteriorMeter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._measured_at: float | None = None
        self._threads: dict[int, _Totals] = {}
        self._children: dict[int, Motion] = {}
        self._sockets: dict[int, sockets.Traffic] = {}

    def measure(self, children: Sequence[Process], output_at: float | None) -> Exterior | None:
        """Return None the first time, when there is nothing to compare with."""
        pid, now = self._pid, time.monotonic()
        own = {tid: totals for tid in procfs.thread_ids(pid) if (totals := self._totals(tid))}
        theirs = {child.pid: done for child in children if (done := _of_child(child))}
        traffic, since = sockets.traffic_of(pid), self._measured_at
        exterior = None
        if since is not None and pid in own:
            by_role = defaultdict[Role, list[int]](list)
            for tid in own.keys() - {pid}:
                by_role[own[tid].role].append(tid)
            before, after = ({tid: t.motion for tid, t in d.items()} for d in (self._threads, own))
            moved = {role: _growth(before, after, tids) for role, tids in by_role.items()}
            autograd = max(by_role["autograd"], key=lambda tid: after[tid].cpu, default=None)
            loaders = [c.pid for c in children if c.is_loader_worker and c.pid in theirs]
            exterior = Exterior(
                seconds=round(now - since, 2),
                main=_growth(before, after, [pid]),
                main_wait=wait_of(pid, pid),
                main_leads=all(after[tid].cpu <= after[pid].cpu for tid in by_role["job"]),
                others=moved.get("job", Motion()),
                children=_growth(self._children, theirs, theirs),
                autograd=moved.get("autograd"),
                autograd_wait=wait_of(pid, autograd) if autograd else "",
                gloo=moved.get("gloo"),
                has_nccl="nccl" in moved,
                loader=_growth(self._children, theirs, loaders) if loaders else None,
                socket_bytes=self._bytes_since(traffic),
                traffic_at=max((round(t.last_at, 1) for t in traffic.values()), default=None),
                output_at=output_at,
            )
        self._measured_at, self._threads, self._children, self._sockets = now, own, theirs, traffic
        return exterior

    def _totals(self, tid: int) -> _Totals | None:
        """Most threads sleep, and one read shows that nothing else of theirs has changed."""
        ran, known = threads.runtime(self._pid, tid), self._threads.get(tid)
        if ran is None or (known and known.ran == ran):
            return known if ran else None
        status = procfs.read_table(f"/proc/{self._pid}/task/{tid}/status")
        sleeps = int(status.get("voluntary_ctxt_switches", 0))
        motion = Motion(ran.cpu_seconds, threads.io_bytes(self._pid, tid), sleeps)
        return _Totals(ran, role_of(status.get("Name", "")), motion)

    def _bytes_since(self, traffic: Mapping[int, sockets.Traffic]) -> int:
        before = {inode: found.bytes_moved for inode, found in self._sockets.items()}
        return sum(max(0, t.bytes_moved - before.get(inode, 0)) for inode, t in traffic.items())


def _of_child(child: Process) -> Motion | None:
    stat = child.stat()
    return stat and Motion(stat.cpu_seconds + stat.reaped_cpu_seconds, threads.io_bytes(child.pid))


def _growth(
    before: Mapping[int, Motion], after: Mapping[int, Motion], ids: Iterable[int]
) -> Motion:
    pairs = [(before.get(each, Motion()), after[each]) for each in ids]
    return Motion(
        round(sum(max(0.0, now.cpu - was.cpu) for was, now in pairs), 3),
        sum(max(0, now.io_bytes - was.io_bytes) for was, now in pairs),
        sum(max(0, now.sleeps - was.sleeps) for was, now in pairs),
    )
