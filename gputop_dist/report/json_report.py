"""The JSON report, schema 1. Its fields are a promise: add, and never rename or remove."""

import math

import msgspec

from gputop_dist.model.alert import Alert
from gputop_dist.model.assessment import RankCall, RankStatus
from gputop_dist.model.code import Frame, Handled, Value
from gputop_dist.model.collectives import Collective
from gputop_dist.model.encoding import encoded
from gputop_dist.model.hardware import Allocator, Gpu, GpuUse, Host
from gputop_dist.model.profile import Progress, Spot
from gputop_dist.model.snapshot import Exit, RankSample
from gputop_dist.model.stacks import Stack
from gputop_dist.model.verdict import Verdict
from gputop_dist.model.view import Explanation, View
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.explain.phrases import side_detail
from gputop_dist.report.explain.verdicts import explain

SCHEMA = 1
_RECENT_IN_DUMP = 32

Json = dict[str, object]


def json_line(view: View, whole: bool = False) -> bytes:
    """`whole` adds the stacks and the recent collectives, as `dump` does."""
    return _line(_report(view, whole))


def alert_line(alert: Alert) -> bytes:
    return _line(_report(alert.view, whole=False) | {"event": _event(alert)})


def webhook_body(alert: Alert, text: str) -> bytes:
    view = alert.view
    return _line(
        {
            "text": text,
            "event": _event(alert),
            "job": _job(view),
            "verdict": _verdict(view.verdict, view.explanation),
            "findings": _findings(view),
        }
    )


def _line(report: Json) -> bytes:
    return encoded(msgspec.json.encode, report) + b"\n"


def _event(alert: Alert) -> Json:
    return {"type": alert.type, "kind": alert.kind}


def _report(view: View, whole: bool) -> Json:
    snapshot, assessment = view.snapshot, view.assessment
    now, hosts = snapshot.time, {host.name: host for host in snapshot.hosts}
    parting = assessment.disagreement
    ranks = [_rank(s, assessment.statuses[s.rank], hosts.get(s.host), now) for s in snapshot.ranks]
    for row, sample in zip(ranks, snapshot.ranks if whole else (), strict=False):
        row["stacks"] = [_stack(stack, now) for stack in sample.stacks]
        pending, recent = (
            assessment.statuses[sample.rank].pending,
            sample.history[-_RECENT_IN_DUMP:],
        )
        row["recent_collectives"] = [_entry(entry, entry in pending) for entry in recent]
    return {
        "schema": SCHEMA,
        "time": round(now, 3),
        "job": _job(view),
        "ranks": ranks,
        "hosts": [_host(host, now) for host in snapshot.hosts],
        "verdict": _verdict(assessment.verdict, view.explanation),
        "waits": [
            {"ranks": wait.ranks, "waits_for": wait.targets, "collective": _call(wait.call, now)}
            for wait in assessment.waits
        ],
        "first_disagreement": {"group": parting[0], "seq": parting[1]} if parting else None,
        "findings": _findings(view),
        "unavailable": [
            {"source": gap.source, "reason": gap.reason, "remedy": gap.remedy}
            for gap in snapshot.unavailable
        ],
    }


def _job(view: View) -> Json:
    job, assessment, rate = view.snapshot.job, view.assessment, view.assessment.rate
    return {
        "name": job.name or None,
        "pid": job.pid,
        "launcher": job.launcher,
        "script": job.script or None,
        "world_size": job.world_size,
        "restarts": job.restarts,
        "unseen_ranks": assessment.unseen_ranks,
        "steps_per_second": _rounded(rate.per_second) if rate else None,
        "step_basis": rate and rate.basis,
        "ended": job.ended,
        "exit_code": job.exit_code,
        "attempts": [
            {"number": a.number, "verdict": _verdict(a.verdict, explain(a.verdict))}
            for a in assessment.attempts
        ],
    }


def _findings(view: View) -> list[Json]:
    return [
        {"kind": finding.kind, "ranks": finding.ranks, "summary": finding_text(finding)}
        for finding in view.assessment.findings
    ]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def _age(moment: float | None, now: float) -> float | None:
    return round(max(0.0, now - moment), 3) if moment else None


def _site(frame: Frame | None) -> Json | None:
    if frame is None:
        return None
    return {"file": frame.file, "line": frame.line, "function": frame.function}


def _value(value: Value) -> Value | str:
    """JSON has no NaN, and a NaN loss is just what parts ranks."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _verdict(verdict: Verdict, words: Explanation) -> Json:
    return {
        "status": verdict.status,
        "kind": verdict.kind,
        "ranks": verdict.ranks,
        "summary": words.summary,
        "since": _rounded(verdict.since),
        "timeout_in_seconds": _rounded(verdict.timeout_in),
        "sites": [_site(site) for site in verdict.sites],
        "sides": [
            {
                "ranks": s.ranks,
                "op": s.op,
                "site": _site(s.site),
                "site_inferred": s.site_inferred and s.site is not None,
                "detail": side_detail(s) or None,
            }
            for s in verdict.sides
        ],
        "differences": [
            {
                "name": difference.name,
                "site": _site(difference.site),
                "values": [{"ranks": r, "value": _value(value)} for r, value in difference.values],
            }
            for difference in verdict.differences
        ],
        "evidence": words.evidence,
        "next_steps": words.next_steps,
    }


def _rank(sample: RankSample, status: RankStatus, host: Host | None, now: float) -> Json:
    stack, calls = sample.stack, status.calls
    return {
        "rank": sample.rank,
        "rank_inferred": sample.rank_inferred,
        "local_rank": sample.local_rank,
        "host": sample.host or None,
        "pid": sample.pid,
        "state": status.state,
        "phase": status.phase,
        "process_state": sample.process_state if sample.pid or sample.exit else None,
        "age_seconds": _age(sample.seen_at, now),
        "cpu_percent": sample.cpu_percent,
        "host_memory_bytes": sample.memory,
        "workers": sample.workers if sample.pid else None,
        "workers_memory_bytes": sample.workers_memory,
        "wait_share": _rounded(status.wait_share),
        "gpus": [_gpu_use(use, sample.allocator(use.index), host, now) for use in sample.gpus],
        "groups": [
            {
                "name": group.name,
                "description": own.description,
                "backend": group.backend,
                "size": own.size or None,
                "last_issued": calls.issued.get(group),
                "last_completed": calls.last_completed(group),
            }
            for group, own in calls.groups.items()
        ],
        "collective": _call(status.call, now) if status.call else None,
        "location": _site(status.location),
        "exception": _exception(status.exception) if status.exception else None,
        "place": _place(status.place) if status.place and not sample.exit else None,
        "progress": _progress(status.progress, status.ends_at, now) if status.progress else None,
        "time_shares": status.time_shares
        and {part: round(share, 4) for part, share in status.time_shares.items()},
        "profile": _profile(status),
        "stack_age_seconds": _age(stack.taken_at, now) if stack else None,
        "exit": _exit(sample.exit) if sample.exit else None,
    }


def _place(spot: Spot) -> Json:
    return {"part": spot.part, "frame": _site(spot.inner), "site": _site(spot.site)}


def _progress(progress: Progress, ends_at: float | None, now: float) -> Json:
    return {
        "step": progress.step,
        "epoch": _value(progress.epoch),
        "loss": _value(progress.loss),
        "source": progress.source,
        "total_steps": progress.total_steps,
        "seconds_left": ends_at and round(max(0.0, ends_at - now), 1),
    }


def _profile(status: RankStatus) -> Json | None:
    if (use := status.time_use) is None:
        return None
    return {
        "samples": use.samples,
        "seconds": round(use.seconds, 1),
        "gpu_includes_peers": status.gpu_includes_peers,
    }


def _exception(error: Handled) -> Json:
    return {"type": error.type, "message": error.message, "site": _site(error.site)}


def _exit(exit: Exit) -> Json:
    return {
        "time": round(exit.time, 3),
        "code": exit.code,
        "exception": exit.exception,
        "oom_killed": exit.oom_killed,
        "notice": exit.notice,
    }


def _gpu_use(use: GpuUse, held: Allocator | None, host: Host | None, now: float) -> Json:
    gpu = (host.gpu(use.index) if host else None) or Gpu(use.index, "")
    return {
        "index": gpu.index,
        "uuid": gpu.uuid or None,
        "name": gpu.name or None,
        "inferred": use.inferred,
        "process_memory_bytes": use.memory,
        "memory_used_bytes": gpu.memory_used,
        "memory_total_bytes": gpu.memory_total,
        "utilization_percent": gpu.utilization,
        "power_watts": gpu.power,
        "power_limit_watts": gpu.power_limit,
        "temperature_celsius": gpu.temperature,
        "throttling": gpu.throttling,
        "lost": gpu.lost,
        "age_seconds": _age(host.gpus_seen_at, now) if host else None,
        "allocated_bytes": held and held.allocated,
        "reserved_bytes": held and held.reserved,
        "peak_allocated_bytes": held and held.peak_allocated,
        "allocation_retries": held and held.retries,
        "ooms": held and held.ooms,
    }


def _host(host: Host, now: float) -> Json:
    return {
        "name": host.name,
        "problem": host.problem,
        "age_seconds": _age(host.seen_at, now),
        "memory_used_bytes": host.memory_used,
        "memory_limit_bytes": host.memory_limit,
        "memory_scope": host.memory_scope,
        "shm_used_bytes": host.shm_used,
        "shm_limit_bytes": host.shm_limit,
    }


def _call(call: RankCall, now: float) -> Json:
    operation = call.entry.operation if call.entry else None
    return {
        "group": call.group,
        "seq": call.seq,
        "op": call.op,
        "peer": call.peer,
        "pending": call.pending,
        "age_seconds": _age(call.since, now),
        "site": _site(call.site),
        "site_inferred": call.site_inferred,
        "shapes": operation.shapes if operation else None,
        "dtypes": operation.dtypes if operation else None,
    }


def _entry(entry: Collective, pending: bool) -> Json:
    operation = entry.operation
    return {
        "group": operation.group,
        "seq": None if operation.traits.is_p2p else entry.seq,
        "op": operation.op,
        "peer": operation.peer,
        "retired": entry.retired,
        "pending": pending,
        "time": round(entry.created, 6),
        "site": _site(operation.site),
        "shapes": operation.shapes,
        "dtypes": operation.dtypes,
    }


def _stack(stack: Stack, now: float) -> Json:
    return {
        "pid": stack.pid,
        "name": stack.name,
        "worker": stack.is_worker,
        "age_seconds": _age(stack.taken_at, now),
        "threads": [
            {
                "name": thread.name,
                "main": thread.is_main,
                "confirmed": thread.confirmed,
                "frames": [_site(frame) for frame in thread.frames],
                "native_frames": [_site(frame) for frame in thread.native_frames],
            }
            for thread in stack.threads
        ],
    }
