"""Memory that keeps growing towards its limit. A sawtooth or a plateau is no warning."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.fault import at
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.code import Frame, site_of
from gputop_dist.model.hardware import Host
from gputop_dist.model.verdict import Finding
from gputop_dist.model.wording import duration, named, sentence, size, size_of_limit

_BUCKET_SECONDS = (1.5, 8.0, 40.0, 200.0, 1000.0)
_BUCKETS = 4
# Growth is believed this many times as far ahead as it has been watched.
_HORIZON = 10
_IMMINENT_SECONDS = 25.0
_LONG_WATCH_SECONDS = 120.0
_MOST_HOSTS_WITH_GPUS = 128

Holdings = dict[int, tuple[int, int]]
"""By rank: its own memory, and its workers'."""


class _Bucket:
    __slots__ = ("high", "holdings", "low", "start")

    def __init__(self, start: float, used: int, holdings: Holdings) -> None:
        self.start, self.low, self.high, self.holdings = start, used, used, holdings


class Growth(NamedTuple):
    rate: float
    seconds_left: float
    holdings_before: Holdings


class Series:
    """The lows and highs of one figure, at several time scales."""

    def __init__(self) -> None:
        self._scales: list[list[_Bucket]] = [[] for _ in _BUCKET_SECONDS]
        self._used = 0
        self._peak = 0
        self._turned_at = 0
        """The highest level from which it has come well down again."""

    def add(self, time: float, used: int, holdings: Callable[[], Holdings] = dict) -> None:
        self._used, self._peak = used, max(self._peak, used)
        if used < 0.9 * self._peak:
            self._turned_at = self._peak
        for seconds, buckets in zip(_BUCKET_SECONDS, self._scales, strict=True):
            if not buckets or time - buckets[-1].start >= seconds:
                buckets.append(_Bucket(time, used, holdings()))
                del buckets[: -_BUCKETS - 1]
            elif used < buckets[-1].low:
                buckets[-1].low = used
            elif used > buckets[-1].high:
                buckets[-1].high = used

    def growth(self, limit: int) -> Growth | None:
        for buckets in self._scales:
            whole = buckets[:-1]
            if len(whole) < _BUCKETS or buckets[-1].low < whole[-1].low:
                continue
            rises = [min(b.low - a.low, b.high - a.high) for a, b in itertools.pairwise(whole)]
            watched = buckets[-1].start - whole[0].start
            mean = sum(rises) / len(rises)
            if min(rises) <= 0 or rises[-1] < 0.4 * mean or whole[-1].high < self._turned_at:
                continue
            rate = sum(rises) / (whole[-1].start - whole[0].start)
            left = max(0, limit - max(self._used, whole[-1].high)) / rate
            serious = self._used >= limit / 2 or left < _IMMINENT_SECONDS
            if left < _HORIZON * watched and (serious or watched > _LONG_WATCH_SECONDS):
                return Growth(rate, left, whole[0].holdings)
        return None


class Trends:
    def __init__(self) -> None:
        self._series: dict[tuple[str, object], Series] = {}
        self._with_gpus: set[str] = set()

    def findings(self, scene: Scene) -> Iterator[Finding]:
        by_host: dict[str, list[RankView]] = {}
        for view in scene.ranks.values():
            if not view.sample.exit:
                by_host.setdefault(view.sample.host, []).append(view)
        for name, views in by_host.items():
            host = scene.hosts.get(name)
            if host and not host.problem:
                where = f" on {name}" if len(by_host) > 1 else ""
                yield from self._on_host(host, views, where, self._follows_gpus(name))

    def _follows_gpus(self, host: str) -> bool:
        """Every GPU of a large cluster would cost more than the rest of the diagnosis."""
        if len(self._with_gpus) < _MOST_HOSTS_WITH_GPUS:
            self._with_gpus.add(host)
        return host in self._with_gpus

    def _grow(
        self,
        host: Host,
        what: object,
        used: int | None,
        limit: int | None,
        holdings: Callable[[], Holdings] = dict,
    ) -> tuple[Growth, str] | None:
        if used is None or not limit:
            return None
        series = self._series.get((host.name, what))
        if series is None:
            if what != "memory" and used < limit / 8:
                return None
            series = self._series[host.name, what] = Series()
        series.add(host.seen_at, used, holdings)
        growth = series.growth(limit)
        return growth and (
            growth,
            f"is at {size_of_limit(used, limit)} and grows {size(60 * growth.rate)} a minute: "
            f"it runs out in about {duration(growth.seconds_left)}",
        )

    def _on_host(
        self, host: Host, views: list[RankView], where: str, with_gpus: bool
    ) -> Iterator[Finding]:
        def holdings() -> Holdings:
            return {v.rank: (v.sample.memory or 0, v.sample.workers_memory or 0) for v in views}

        if found := self._grow(host, "memory", host.memory_used, host.memory_limit, holdings):
            ranks, who = _growers(views, found[0].holdings_before, holdings())
            scope = "The cgroup's memory" if host.memory_scope == "cgroup" else "Host memory"
            yield Finding("host_memory", ranks, f"{scope}{where} {found[1]}. {who}".strip())
        if found := self._grow(host, "shm", host.shm_used, host.shm_limit):
            yield Finding("shm", (), f"/dev/shm{where} {found[1]}.")
        for gpu in host.gpus if with_gpus else ():
            if found := self._grow(host, gpu.index, gpu.memory_used, gpu.memory_total):
                users = [v.rank for v in views if any(u.index == gpu.index for u in v.sample.gpus)]
                if users:
                    summary = f"The memory of GPU {gpu.index}{where} {found[1]}."
                    yield Finding("gpu_memory", tuple(users), summary)


def _growers(
    views: Sequence[RankView], before: Holdings, now: Holdings
) -> tuple[tuple[int, ...], str]:
    gains = {
        rank: (own - before[rank][0], workers - before[rank][1])
        for rank, (own, workers) in now.items()
        if rank in before
    }
    most = max((sum(gain) for gain in gains.values()), default=0)
    if most < 1 << 20:
        return (), "The growth is not in the ranks or their workers."
    ranks = tuple(rank for rank, gain in gains.items() if sum(gain) >= most / 3)
    top = max(views, key=lambda view: sum(gains.get(view.rank, (0, 0))))
    in_workers = gains[top.rank][1] > gains[top.rank][0]
    who = f"the workers of {named(ranks)} are" if in_workers else named(ranks, "is", "are")
    return ranks, sentence(f"{who} growing{at(_last_site(top, in_workers))}")


def _last_site(view: RankView, in_workers: bool) -> Frame | None:
    mains = (stack.main for stack in view.sample.stacks if stack.is_worker == in_workers)
    sites = (site_of(main.frames) for main in mains if main and main.confirmed and not main.call)
    return next(filter(None, sites), None)
