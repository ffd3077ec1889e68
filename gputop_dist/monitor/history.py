"""Turns snapshots into views: each step of diagnosis, and a bounded memory for the plots."""

from collections.abc import Iterator

from gputop_dist.diagnosis.detector import Detector
from gputop_dist.interpret.job import Interpreter
from gputop_dist.model.hardware import Host
from gputop_dist.model.snapshot import RankSample, Snapshot
from gputop_dist.model.view import Curve, Event, View
from gputop_dist.report.explain.verdicts import explain

_SPARK_LENGTH = 16
_MOST_POINTS = 256
_MOST_EVENTS = 200
# On a large cluster a curve for every GPU would cost more than the diagnosis.
_MOST_HOSTS_IN_DETAIL = 32


class _Trace:
    """Covers all the time since its start, by halving its resolution whenever it is full."""

    __slots__ = ("_count", "_points", "_since", "_stride")

    def __init__(self, since: float) -> None:
        self._since = since
        self._points: tuple[float, ...] = ()
        self._stride, self._count = 1, 0

    def add(self, label: str, unit: str, value: float, limit: float) -> Curve:
        points = self._points
        if self._count % self._stride:
            points = points if value <= points[-1] else (*points[:-1], value)
        elif len(points) < _MOST_POINTS:
            points = (*points, value)
        else:
            points = (*map(max, points[::2], points[1::2]), value)
            self._stride *= 2
        self._points, self._count = points, self._count + 1
        return Curve(label, unit, points, value, limit, self._since)


class History:
    def __init__(self, hang_after: float | None) -> None:
        self._interpreter = Interpreter()
        self._identity: object = None
        self._detector = Detector(hang_after)
        self._sparks: dict[int, bytes] = {}
        self._traces: dict[tuple[str, str], _Trace] = {}
        self._events: tuple[Event, ...] = ()

    def view_of(self, snapshot: Snapshot) -> View:
        assessment = self._detector.assess(self._interpreter.state_of(snapshot))
        verdict, explanation = assessment.verdict, explain(assessment.verdict)
        if verdict.identity != self._identity:
            event = Event(snapshot.time, verdict.status, verdict.kind, explanation.summary)
            self._identity, self._events = verdict.identity, (*self._events, event)[-_MOST_EVENTS:]
        hosts = {host.name: host for host in snapshot.hosts}
        self._sparks = {s.rank: self._spark(s, hosts.get(s.host)) for s in snapshot.ranks}
        in_detail = len(hosts) <= _MOST_HOSTS_IN_DETAIL
        curves = {name: tuple(self._curves(host, in_detail)) for name, host in hosts.items()}
        if len(self._traces) > sum(map(len, curves.values())):  # Pods come and go for days.
            self._traces = {key: trace for key, trace in self._traces.items() if key[0] in hosts}
        return View(snapshot, assessment, explanation, self._sparks, curves, self._events)

    def _spark(self, sample: RankSample, host: Host | None) -> bytes:
        gpu = host.gpu(sample.gpus[0].index) if host and sample.gpus else None
        level = gpu.utilization if gpu else sample.cpu_percent
        before = self._sparks.get(sample.rank, b"")
        if level is None or sample.exit or (host and host.problem):
            return before
        return before[1 - _SPARK_LENGTH :] + bytes([max(0, min(100, int(level)))])

    def _curves(self, host: Host, in_detail: bool) -> Iterator[Curve]:
        powered = [gpu for gpu in host.gpus if gpu.power is not None and gpu.power_limit]
        drawn = sum(gpu.power or 0 for gpu in powered)
        figures: list[tuple[str, str, float | None, float | None]] = [
            (f"{host.memory_scope} memory", "bytes", host.memory_used, host.memory_limit),
            ("/dev/shm", "bytes", host.shm_used, host.shm_limit),
            ("GPU power", "watts", drawn, sum(gpu.power_limit or 0 for gpu in powered)),
        ]
        for gpu in host.gpus if in_detail else ():
            figures.append((f"GPU {gpu.index} memory", "bytes", gpu.memory_used, gpu.memory_total))
        for label, unit, value, limit in figures:
            if value is not None and limit:
                if (host.name, label) not in self._traces:
                    self._traces[host.name, label] = _Trace(host.seen_at)
                yield self._traces[host.name, label].add(label, unit, value, limit)
