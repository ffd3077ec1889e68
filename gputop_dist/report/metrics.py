"""A view as Prometheus metrics. Their names and labels are a promise, as the JSON's fields are."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from gputop_dist.model.assessment import Condition
from gputop_dist.model.findings import FindingKind
from gputop_dist.model.hardware import Host, gpu_label
from gputop_dist.model.profile import PARTS
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.verdict import Status, Verdict
from gputop_dist.model.view import View
from gputop_dist.report.memo import by_rank
from gputop_dist.report.progress import seconds_left
from gputop_dist.report.spans import clean

MOST_RANKS = 128
"""That have series of their own. It is also the most hosts."""
_MOST_GROUPS, _MOST_GPUS, _MOST_PORTS = 8, 16, 160

_ACTIVITIES = {
    "sm_activity_ratio": ("sm", 100, "The share of its SMs that are busy."),
    "tensor_activity_ratio": ("tensor", 100, "Time with its tensor cores active."),
    "memory_bandwidth_ratio": ("memory_bandwidth", 100, "The share of its bandwidth in use."),
    "nvlink_sent_bytes_per_second": ("nvlink_sent", 1, "Over all of its NVLinks."),
    "nvlink_received_bytes_per_second": ("nvlink_received", 1, "Over all of its NVLinks."),
    "pcie_sent_bytes_per_second": ("pcie_sent", 1, "Over PCIe."),
    "pcie_received_bytes_per_second": ("pcie_received", 1, "Over PCIe."),
}
_PORT_FIGURES = {
    "rate_bits_per_second": ("rate", "The speed of its link."),
    "sent_bytes_per_second": ("sent", "By all processes."),
    "received_bytes_per_second": ("received", "By all processes."),
    "errors": ("error_count", "The growth of its error counters since the first look."),
}

Row = tuple[Sequence[object], float | None]


def gauge(name: str, text: str, labels: str, rows: Iterable[Row]) -> GaugeMetricFamily:
    """What is unknown has no series."""
    family = GaugeMetricFamily(f"gputop_dist_{name}", text, labels=labels.split())
    for values, figure in rows:
        if figure is not None:
            family.add_metric([clean(str(value)) for value in values], figure)
    return family


def single(name: str, text: str, figure: float | None) -> GaugeMetricFamily:
    return gauge(name, text, "", [((), figure)])


def metrics_of(view: View | None) -> Iterator[GaugeMetricFamily]:
    status = view.verdict.status if view else "unknown"
    rows = (([known], known == status) for known in get_args(Status))
    yield gauge("status", "1 for the job's status, and 0 for the others.", "status", rows)
    if view:
        ranks = _detailed(view)
        yield from _verdict(view)
        yield from _pace(view)
        yield from _extremes(view)
        yield from _ranks(view, ranks)
        yield from _hosts(view, ranks)


def _suspects(verdict: Verdict) -> tuple[int, ...]:
    """A rank that works while others wait, or that awaits a request, is named but not at fault."""
    return () if verdict.kind in ("busy", "idle") else verdict.ranks


def _detailed(view: View) -> list[RankSample]:
    """All of a small job. Of a large one, those at fault and then those that are warned of."""
    samples = by_rank(view)
    if len(samples) <= MOST_RANKS:
        return list(samples.values())
    named = itertools.chain(_suspects(view.verdict), *(f.ranks for f in view.assessment.findings))
    return [samples[rank] for rank in dict.fromkeys(named) if rank in samples][:MOST_RANKS]


def _verdict(view: View) -> Iterator[GaugeMetricFamily]:
    verdict, job, assessment = view.verdict, view.snapshot.job, view.assessment
    about: Row = (job.name, job.launcher, job.script), 1
    yield gauge("job_info", "Which job is watched.", "name launcher script", [about])
    yield single("world_size", "Ranks that the job should have.", job.world_size)
    yield single("attempt", "Fresh sets of ranks so far.", max(job.attempt, job.restarts))
    kind: Row = [verdict.kind], 1 if verdict.kind else None
    yield gauge("verdict", "1 for the kind of the verdict, while it has one.", "kind", [kind])
    age = verdict.since and view.snapshot.time - verdict.since
    yield single("verdict_age_seconds", "How long the trouble has lasted.", age)
    yield single("timeout_remaining_seconds", "Until torch's own timeout.", verdict.timeout_in)
    yield single("suspects", "Ranks that are at fault.", len(_suspects(verdict)))
    states = Counter(status.state for status in assessment.statuses.values())
    states["unknown"] += len(assessment.unseen_ranks)
    yield gauge("ranks", "Ranks by state.", "state", _counted(states, Condition))
    kinds = Counter(finding.kind for finding in assessment.findings)
    yield gauge("findings", "Warnings by kind.", "kind", _counted(kinds, FindingKind))


def _counted(counts: Counter[Condition] | Counter[FindingKind], names: object) -> Iterator[Row]:
    return (([name], counts[name]) for name in get_args(names))


def _pace(view: View) -> Iterator[GaugeMetricFamily]:
    rate, statuses = view.assessment.rate, view.assessment.statuses.values()
    has_stopped = view.verdict.status in ("hung", "failed")
    steps = rate.per_second if rate else 0 if has_stopped else None
    yield single("steps_per_second", "The job's step rate.", steps)
    progress = next((status.progress for status in statuses if status.progress), None)
    yield single("step", "The training loop's own step.", progress.step if progress else None)
    yield single("loss", "The training loop's own loss.", progress.loss if progress else None)
    yield single("remaining_seconds", "Until the run ends, at its recent pace.", seconds_left(view))
    shares = [status.time_shares for status in statuses if status.time_shares]
    means = (([part], fmean(own[part] for own in shares)) for part in PARTS if shares)
    yield gauge("time_share_ratio", "The ranks' mean share of time.", "part", means)


def _extremes(view: View) -> Iterator[GaugeMetricFamily]:
    """Over all ranks and hosts, also those with no series of their own."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for status in view.assessment.statuses.values():
        for group, issued in status.calls.issued.items():
            numbers[group.name].append(issued)
    largest = sorted(numbers.items(), key=lambda item: -len(item[1]))[:_MOST_GROUPS]
    for name, pick in (("lowest", min), ("highest", max)):
        text = f"The {name} number of collectives that a member has issued."
        rows = (([group], pick(issued)) for group, issued in largest)
        yield gauge(f"{name}_sequence_number", text, "group", rows)
    hosts = _reachable(view)
    used = {(sample.host, use.index) for sample in view.snapshot.ranks for use in sample.gpus}
    gpus = [gpu for host in hosts for gpu in host.gpus if (host.name, gpu.index) in used]
    fullest = _fullest((host.memory_used, host.memory_limit) for host in hosts)
    yield single("fullest_host_memory_ratio", "Of the host nearest to its limit.", fullest)
    fullest = _fullest((gpu.memory_used, gpu.memory_total) for gpu in gpus)
    yield single("fullest_gpu_memory_ratio", "Of the job's fullest GPU.", fullest)
    loads = [gpu.utilization / 100 for gpu in gpus if gpu.utilization is not None]
    yield single(
        "mean_gpu_utilization_ratio", "Of the job's GPUs.", fmean(loads) if loads else None
    )


def _fullest(uses: Iterable[tuple[int | None, int | None]]) -> float | None:
    return max((used / limit for used, limit in uses if used is not None and limit), default=None)


def _reachable(view: View) -> list[Host]:
    """The figures of the others are old."""
    return [host for host in view.snapshot.current_hosts().values() if not host.problem]


def _ranks(view: View, samples: Sequence[RankSample]) -> Iterator[GaugeMetricFamily]:
    statuses, suspects = view.assessment.statuses, set(_suspects(view.verdict))
    rows: Iterable[Row] = (([s.rank], s.rank in suspects) for s in samples)
    yield gauge("rank_suspect", "1 if the rank is at fault.", "rank", rows)
    rows = (([s.rank, s.host], 1) for s in samples)
    yield gauge("rank_info", "Where the rank runs.", "rank host", rows)
    live = [s for s in samples if statuses[s.rank].state not in ("exited", "unknown")]
    issued = {
        (s.rank, group.name): count
        for s in live
        for group, count in itertools.islice(statuses[s.rank].calls.issued.items(), _MOST_GROUPS)
    }
    yield gauge("rank_sequence_number", "Collectives issued.", "rank group", issued.items())
    rows = (
        ([s.rank, part], share)
        for s in live
        for part, share in (statuses[s.rank].time_shares or {}).items()
    )
    yield gauge("rank_time_share_ratio", "The rank's share of time.", "rank part", rows)
    rows = (([s.rank], s.memory) for s in live)
    yield gauge("rank_host_memory_bytes", "The rank's resident memory.", "rank", rows)
    held = [([s.rank, gpu_label(a.index)], a) for s in live for a in s.allocators[:_MOST_GPUS]]
    rows = ((labels, allocator.allocated) for labels, allocator in held)
    yield gauge("rank_gpu_allocated_bytes", "In the rank's tensors.", "rank gpu", rows)
    rows = ((labels, allocator.reserved) for labels, allocator in held)
    yield gauge("rank_gpu_reserved_bytes", "In its tensors and torch's cache.", "rank gpu", rows)


def _hosts(view: View, samples: Sequence[RankSample]) -> Iterator[GaugeMetricFamily]:
    names = {sample.host for sample in samples}
    hosts = [host for host in _reachable(view) if host.name in names]
    rows: Iterable[Row] = (([host.name], host.memory_used) for host in hosts)
    yield gauge("host_memory_used_bytes", "Of the host, or the job's cgroup.", "host", rows)
    rows = (([host.name], host.memory_limit) for host in hosts)
    yield gauge("host_memory_limit_bytes", "Of the host, or the job's cgroup.", "host", rows)
    used = {(sample.host, use.index) for sample in samples for use in sample.gpus}
    gpus = [
        ([host.name, gpu_label(gpu.index)], gpu)
        for host in hosts
        for gpu in sorted(host.gpus, key=lambda own: (host.name, own.index) not in used)[
            :_MOST_GPUS
        ]
    ]
    rows = ((labels, gpu.memory_used) for labels, gpu in gpus)
    yield gauge("gpu_memory_used_bytes", "By all processes.", "host gpu", rows)
    rows = ((labels, gpu.memory_total) for labels, gpu in gpus)
    yield gauge("gpu_memory_limit_bytes", "All that the GPU has.", "host gpu", rows)
    rows = ((labels, gpu.utilization and gpu.utilization / 100) for labels, gpu in gpus)
    yield gauge("gpu_utilization_ratio", "Time with a kernel running.", "host gpu", rows)
    yield from _activity(hosts, samples)
    yield from _ports(hosts)


def _activity(hosts: Sequence[Host], samples: Sequence[RankSample]) -> Iterator[GaugeMetricFamily]:
    """These are given for each rank's own GPU."""
    own = {(sample.host, sample.gpus[0].index) for sample in samples if sample.gpus}
    found = [
        ([host.name, gpu_label(gpu.index)], gpu.activity)
        for host in hosts
        for gpu in host.gpus
        if gpu.activity and (host.name, gpu.index) in own
    ]
    for name, (field, unit, text) in _ACTIVITIES.items():
        figures = ((labels, getattr(activity, field)) for labels, activity in found)
        rows = ((labels, figure and figure / unit) for labels, figure in figures)
        yield gauge(f"gpu_{name}", text, "host gpu", rows)


def _ports(hosts: Sequence[Host]) -> Iterator[GaugeMetricFamily]:
    every = (([host.name, port.name], port) for host in hosts for port in host.ports or ())
    ports = sorted(every, key=lambda own: not (own[1].downs or own[1].errors))[:_MOST_PORTS]
    rows: Iterable[Row] = ((at, not port.is_down) for at, port in ports if port.state != "unknown")
    yield gauge("port_up", "1 if a network port of the job's is up.", "host port", rows)
    for name, (field, text) in _PORT_FIGURES.items():
        rows = ((labels, getattr(port, field)) for labels, port in ports)
        yield gauge(f"port_{name}", text, "host port", rows)
