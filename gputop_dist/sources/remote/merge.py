"""Joins the nodes' snapshots into the job's."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputop_dist.model.hardware import Host
from gputop_dist.model.snapshot import Job, RankSample, Snapshot
from gputop_dist.model.unavailable import Unavailable

_MOST_GAPS = 12


class Part(NamedTuple):
    name: str
    snapshot: Snapshot | None
    trouble: tuple[str, str] | None = None
    clock_error: float = 0.0
    life: str = ""


def merge(parts: Sequence[Part], now: float) -> Snapshot:
    ranks: dict[int, RankSample] = {}
    hosts: dict[str, Host] = {}
    gaps: dict[Unavailable, list[str]] = {}
    for name, snapshot, trouble, clock_error, _ in parts:
        host = snapshot.hosts[0] if snapshot and snapshot.hosts else Host(name, 0.0)
        problem = trouble[0] if trouble else None
        # Of a pod's lives, the latest comes last.
        hosts[name] = replace(host, problem=problem, clock_error=clock_error)
        if trouble:
            gaps.setdefault(Unavailable("host", *trouble), []).append(name)
        for sample in snapshot.ranks if snapshot else ():
            # After an elastic restart, a rank's number can move from a lost node to another.
            if sample.seen_at > ranks.setdefault(sample.rank, sample).seen_at:
                ranks[sample.rank] = sample
        for gap in snapshot.unavailable if snapshot else ():
            gaps.setdefault(gap, []).append(name)
    ordered = sorted(gaps.items(), key=lambda item: item[0].source != "host")[:_MOST_GAPS]
    return Snapshot(
        now,
        _job([part.snapshot.job for part in parts if part.snapshot]),
        tuple(map(ranks.__getitem__, sorted(ranks))),
        tuple(hosts.values()),
        tuple(_on_hosts(gap, names) for gap, names in ordered),
    )


def _on_hosts(gap: Unavailable, names: Sequence[str]) -> Unavailable:
    more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
    joint = " " if gap.source == "host" else ": "
    return replace(gap, reason=f"{names[0]}{more}{joint}{gap.reason}")


def _job(jobs: Sequence[Job]) -> Job:
    if not jobs:
        return Job(None, "the launcher")
    codes = [job.exit_code for job in jobs]
    return replace(
        jobs[0],
        world_size=max(job.world_size or 0 for job in jobs) or None,
        launched_size=max(job.launched_size or 0 for job in jobs) or None,
        restarts=max(job.restarts for job in jobs),
        ended=all(job.ended for job in jobs),
        exit_code=next(filter(None, codes), None if None in codes else 0),
    )
