"""Which figures of the job, of a host and of a rank are kept for the plots."""

from collections.abc import Iterable, Iterator, Sequence

from gputop_dist.model.assessment import Assessment
from gputop_dist.model.curve import Curve, Curves, Unit
from gputop_dist.model.hardware import Gpu, Host, gpus_used
from gputop_dist.model.snapshot import RankSample, Snapshot
from gputop_dist.report.progress import leading

# In a larger job, curves for each would cost more than the diagnosis.
_MOST_HOSTS_IN_DETAIL, _MOST_RANKS_IN_DETAIL = 32, 64

_Figure = tuple[str, Unit, Sequence[float], float | None]


def extended(curves: Curves, snapshot: Snapshot, assessment: Assessment) -> Curves:
    """Those of hosts and ranks that have gone are dropped, as pods come and go for days."""
    now, hosts = snapshot.time, snapshot.current_hosts()
    lost = {name for name, host in hosts.items() if host.problem}
    ranks = [s for s in snapshot.ranks if not s.exit and s.host not in lost]
    used: dict[str, list[int]] = {name: [] for name in hosts}
    for sample in ranks:
        for use in sample.gpus:
            used.setdefault(sample.host, []).append(use.index)
    gpus = [gpu for name, host in hosts.items() for gpu in host.gpus if gpu.index in used[name]]
    job = _add(curves.job, now, (*_of_ranks(ranks, gpus), *_of_training(assessment)))
    in_detail = len(hosts) <= _MOST_HOSTS_IN_DETAIL
    by_host = {
        name: _add(curves.hosts.get(name, {}), now, _of_host(host, in_detail))
        for name, host in hosts.items()
    }
    by_rank = {}
    for s in snapshot.ranks if len(snapshot.ranks) <= _MOST_RANKS_IN_DETAIL else ():
        own = gpus_used(hosts.get(s.host), s.gpus)
        figures = () if s.exit or s.host in lost else _of_ranks([s], own)
        by_rank[s.rank] = _add(curves.ranks.get(s.rank, {}), now, figures)
    return Curves(job, by_host, by_rank)


def _add(curves: dict[str, Curve], now: float, figures: Iterable[_Figure]) -> dict[str, Curve]:
    """They keep the order of `figures`, whenever each began."""
    added = {}
    for label, unit, values, limit in figures:
        if values:
            curve = curves.get(label) or Curve(label, unit, now)
            added[label] = curve.with_values(now, min(values), max(values), limit)
        elif label in curves:
            added[label] = curves[label]
    return added | {label: curve for label, curve in curves.items() if label not in added}


def _of_ranks(ranks: Sequence[RankSample], gpus: Sequence[Gpu]) -> Iterator[_Figure]:
    total = gpus[0].memory_total if gpus else None
    busy = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
    yield "GPU utilization", "percent", busy, 100
    yield "GPU memory", "bytes", [g.memory_used for g in gpus if g.memory_used is not None], total
    yield "Tensors", "bytes", [held.allocated for s in ranks for held in s.allocators], total
    power = [gpu.power for gpu in gpus if gpu.power is not None]
    yield "GPU power", "watts", power, gpus[0].power_limit if gpus else None
    yield "CPU", "percent", [s.cpu_percent for s in ranks if s.cpu_percent is not None], None
    yield "Rank memory", "bytes", [s.memory for s in ranks if s.memory is not None], None


def _of_training(assessment: Assessment) -> Iterator[_Figure]:
    if assessment.rate:
        yield "Step time", "seconds", [1 / assessment.rate.per_second], None
    found = leading(assessment)
    if found and found[1].progress and found[1].progress.loss is not None:
        yield "Loss", "number", [found[1].progress.loss], None


def _of_host(host: Host, in_detail: bool) -> Iterator[_Figure]:
    if host.problem:
        return
    if host.memory_used is not None:
        label = "Host memory" if host.memory_scope == "host" else "cgroup memory"
        yield label, "bytes", [host.memory_used], host.memory_limit
    if in_detail and host.shm_used is not None:
        yield "/dev/shm", "bytes", [host.shm_used], host.shm_limit
    if in_detail and (powered := [gpu for gpu in host.gpus if gpu.power is not None]):
        limit = sum(gpu.power_limit or 0 for gpu in powered)
        yield "Power of all GPUs", "watts", [sum(gpu.power or 0 for gpu in powered)], limit or None
