"""Host, shared and GPU memory that will run out, and who is filling it."""

from collections.abc import Callable, Iterator, Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.resources.series import Holdings, Series
from gputop_dist.model.findings import (
    Finding,
    GpuMemoryGrows,
    Growth,
    HostMemoryGrows,
    SharedMemoryGrows,
)
from gputop_dist.model.hardware import Host
from gputop_dist.model.state import JobState, RankState


class Trends:
    def __init__(self) -> None:
        self._series: dict[tuple[str, object], Series] = {}
        self._with_gpus: set[str] = set()

    def findings(self, job: JobState) -> Iterator[Finding]:
        by_host: dict[str, list[RankState]] = {}
        for state in job.ranks.values():
            if not state.death:
                by_host.setdefault(state.host, []).append(state)
        for name, states in by_host.items():
            host = job.hosts.get(name)
            if host and not host.problem:
                yield from self._on_host(host, states, name if len(by_host) > 1 else None)

    def _follows_gpus(self, host: str) -> bool:
        """Every GPU of a large cluster would cost more than the rest of the diagnosis."""
        if len(self._with_gpus) < policy.MOST_HOSTS_WITH_GPU_TRENDS:
            self._with_gpus.add(host)
        return host in self._with_gpus

    def _growth(
        self,
        host: Host,
        what: object,
        used: int | None,
        limit: int | None,
        holdings: Callable[[], Holdings] = dict,
    ) -> tuple[Growth, Holdings] | None:
        if used is None or not limit:
            return None
        series = self._series.get((host.name, what))
        if series is None:
            if what != "host_memory" and used < policy.TREND_FROM_SHARE * limit:
                return None
            series = self._series[host.name, what] = Series()
        series.add(host.seen_at, used, holdings)
        return series.growth(limit)

    def _on_host(self, host: Host, states: list[RankState], name: str | None) -> Iterator[Finding]:
        def holdings() -> Holdings:
            return {s.rank: (s.memory or 0, s.workers_memory or 0) for s in states}

        if found := self._growth(
            host, "host_memory", host.memory_used, host.memory_limit, holdings
        ):
            yield _host_memory(found[0], found[1], holdings(), states, host, name)
        if found := self._growth(host, "shm", host.shm_used, host.shm_limit):
            yield SharedMemoryGrows(found[0], on_host=name)
        for gpu in host.gpus if self._follows_gpus(host.name) else ():
            if found := self._growth(host, gpu.index, gpu.memory_used, gpu.memory_total):
                users = tuple(s.rank for s in states if any(u.index == gpu.index for u in s.gpus))
                if users:
                    yield GpuMemoryGrows(found[0], gpu.index, ranks=users, on_host=name)


def _host_memory(
    growth: Growth,
    before: Holdings,
    now: Holdings,
    states: Sequence[RankState],
    host: Host,
    name: str | None,
) -> Finding:
    gains = {
        rank: (own - before[rank][0], workers - before[rank][1])
        for rank, (own, workers) in now.items()
        if rank in before
    }
    most = max((sum(gain) for gain in gains.values()), default=0)
    if most < policy.LEAST_GROWTH:
        return HostMemoryGrows(growth, host.memory_scope, False, None, on_host=name)
    ranks = tuple(rank for rank, gain in gains.items() if sum(gain) >= policy.GROWERS_SHARE * most)
    top = max(states, key=lambda state: sum(gains.get(state.rank, (0, 0))))
    in_workers = gains[top.rank][1] > gains[top.rank][0]
    own_site = top.stack.site if top.stack and not top.stack.in_call else None
    site = top.worker_location if in_workers else own_site
    return HostMemoryGrows(growth, host.memory_scope, in_workers, site, ranks=ranks, on_host=name)
