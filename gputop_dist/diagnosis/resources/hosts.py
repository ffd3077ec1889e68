"""Hosts that do not answer, and what their OOM killers have ended."""

import itertools
from collections.abc import Iterator

from gputop_dist.diagnosis import policy
from gputop_dist.model.findings import Finding, HostUnreachable, OtherOomKill
from gputop_dist.model.state import JobState


def lost_hosts(job: JobState) -> Iterator[Finding]:
    lost = (host for host in job.hosts.values() if host.problem)
    for host in itertools.islice(lost, policy.MOST_FINDINGS_OF_A_KIND):
        ranks = tuple(state.rank for state in job.ranks.values() if state.host == host.name)
        yield HostUnreachable(host, job.now - host.seen_at, ranks=ranks)


def oom_kills(job: JobState) -> Iterator[Finding]:
    """A rank may well outlive its child, and then wait for it for ever."""
    for host in job.hosts.values():
        name = host.name if len(job.hosts) > 1 else None
        for kill in reversed(host.oom_kills):
            yield OtherOomKill(kill, ranks=() if kill.rank is None else (kill.rank,), on_host=name)
