"""Hosts that do not answer."""

import itertools
from collections.abc import Iterator

from gputop_dist.diagnosis import policy
from gputop_dist.model.findings import Finding, HostUnreachable
from gputop_dist.model.state import JobState


def lost_hosts(job: JobState) -> Iterator[Finding]:
    lost = (host for host in job.hosts.values() if host.problem)
    for host in itertools.islice(lost, policy.MOST_FINDINGS_OF_A_KIND):
        ranks = tuple(state.rank for state in job.ranks.values() if state.host == host.name)
        yield HostUnreachable(host, job.now - host.seen_at, ranks=ranks)
