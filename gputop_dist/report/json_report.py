"""The JSON report, schema 1. Its fields are a promise: add, and never rename or remove."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gputop_dist.model.alert import Alert
from gputop_dist.model.cause import Cause
from gputop_dist.model.code import Frame
from gputop_dist.model.encoding import encoded
from gputop_dist.model.hardware import Host
from gputop_dist.model.log_account import LogAccount
from gputop_dist.model.network import Port
from gputop_dist.model.verdict import Verdict
from gputop_dist.model.view import Explanation, View
from gputop_dist.report.background import VERSIONS, earlier_warnings, settings_of
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.explain.phrases import side_detail
from gputop_dist.report.explain.sites import site_roles
from gputop_dist.report.explain.verdicts import explain
from gputop_dist.report.explain.warnings import with_cause
from gputop_dist.report.json_ranks import history_json, rank_json
from gputop_dist.report.json_values import Json, age, call_json, rounded, site_json, value_json
from gputop_dist.report.run_summary import run_json
from gputop_dist.report.verdict import cited_sites, warnings_of

SCHEMA = 1


def json_line(view: View, whole: bool = False) -> bytes:
    """`whole` adds what `dump` and `explain` do: the stacks, recent calls and background."""
    return _line(_report(view, whole))


def document_line(fields: Json) -> bytes:
    """For the commands whose JSON is not the report."""
    return _line({"schema": SCHEMA, **fields})


def alert_line(alert: Alert) -> bytes:
    return _line(_report(alert.view, whole=False) | {"event": _event(alert)})


def alert_fields(alert: Alert) -> Json:
    """What a webhook tells a program."""
    view = alert.view
    return {
        "event": _event(alert),
        "job": _job(view),
        "verdict": _present_verdict(view),
        "findings": _findings(view),
    }


def _line(report: Json) -> bytes:
    return encoded(msgspec.json.encode, report) + b"\n"


def _event(alert: Alert) -> Json:
    return {"type": alert.type, "kind": alert.kind}


def _report(view: View, whole: bool) -> Json:
    snapshot, assessment = view.snapshot, view.assessment
    now, hosts = snapshot.time, snapshot.hosts_by_name()
    parting = assessment.disagreement
    ranks = [
        rank_json(s, assessment.statuses[s.rank], hosts.get(s.host), now) for s in snapshot.ranks
    ]
    for row, sample in zip(ranks, snapshot.ranks if whole else (), strict=False):
        row |= history_json(sample, assessment.statuses[sample.rank], now)
    return {
        "schema": SCHEMA,
        "time": round(now, 3),
        "job": _job(view),
        "ranks": ranks,
        "hosts": [_host(host, now) for host in snapshot.hosts],
        "verdict": _present_verdict(view),
        "waits": [
            {
                "ranks": wait.ranks,
                "waits_for": wait.targets,
                "collective": call_json(wait.call, now),
            }
            for wait in assessment.waits
        ],
        "first_disagreement": {"group": parting[0], "seq": parting[1]} if parting else None,
        "findings": _findings(view),
        "unavailable": [
            {"source": gap.source, "reason": gap.reason, "remedy": gap.remedy}
            for gap in snapshot.unavailable
        ],
    } | (_background(view) if whole else {})


def _background(view: View) -> Json:
    settings = {
        name: [{"value": value, "ranks": ranks or None} for value, ranks in values.items()]
        for name, values in settings_of(view).items()
    }
    return {
        "environment": {
            "command": view.snapshot.job.command or None,
            "versions": {key: settings.pop(name, None) for name, key in VERSIONS.items()},
            "variables": settings,
        },
        "earlier_warnings": [
            {
                "kind": own.kind,
                "ranks": own.ranks,
                "summary": own.summary,
                "time": rounded(own.time),
            }
            for own in earlier_warnings(view)
        ],
        "run": run_json(view.run_summary) if view.run_summary else None,
        "log": _log(view.account) if view.account else None,
    }


def _log(account: LogAccount) -> Json:
    return {
        "files": [{"name": name, "lines": lines} for name, lines in account.files],
        "quotes": [
            {"file": q.file, "line": q.line, "text": q.text, "rank": q.rank, "time": q.time}
            for q in account.quotes
        ],
        "echoes": account.echoes,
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
        "steps_per_second": rounded(rate.per_second) if rate else None,
        "step_basis": rate and rate.basis,
        "ended": job.ended,
        "exit_code": job.exit_code,
        "attempts": [
            {"number": a.number, "verdict": _past_verdict(a.verdict)} for a in assessment.attempts
        ],
    }


def _findings(view: View) -> list[Json]:
    return [
        {
            "kind": finding.kind,
            "ranks": finding.ranks,
            "summary": with_cause(finding_text(finding), finding.cause),
            "cause": _cause(finding.cause),
        }
        for finding in view.assessment.findings
    ]


def _cause(cause: Cause | None) -> Json | None:
    return {"id": cause.id, "summary": cause.summary, "fix": cause.fix} if cause else None


def _present_verdict(view: View) -> Json:
    """A job that only crawls has no fault, and its cause is that of its first warning."""
    verdict = view.verdict
    if verdict.cause is None and verdict.status == "healthy":
        cause = next((own.cause for own in warnings_of(view) if own.cause), None)
        verdict = replace(verdict, cause=cause)
    return _verdict(verdict, view.explanation, cited_sites(view))


def _past_verdict(verdict: Verdict) -> Json:
    sites = zip(verdict.sites, site_roles(verdict, {}), strict=True)
    return _verdict(verdict, explain(verdict), sites)


def _verdict(verdict: Verdict, words: Explanation, sites: Iterable[tuple[Frame, str]]) -> Json:
    cause = verdict.cause
    return {
        "status": verdict.status,
        "kind": verdict.kind,
        "ranks": verdict.ranks,
        "summary": words.summary,
        "since": rounded(verdict.since),
        "timeout_in_seconds": rounded(verdict.timeout_in),
        "sites": [{**(site_json(site) or {}), "role": role} for site, role in sites],
        "sides": [
            {
                "ranks": s.ranks,
                "op": s.op,
                "site": site_json(s.site),
                "site_inferred": s.site_inferred and s.site is not None,
                "detail": side_detail(s) or None,
            }
            for s in verdict.sides
        ],
        "differences": [
            {
                "name": difference.name,
                "site": site_json(difference.site),
                "values": [
                    {"ranks": r, "value": value_json(value)} for r, value in difference.values
                ],
            }
            for difference in verdict.differences
        ],
        "cause": _cause(cause),
        "evidence": (cause.summary, *words.evidence) if cause else words.evidence,
        "next_steps": (cause.fix, *words.next_steps) if cause else words.next_steps,
    }


def _host(host: Host, now: float) -> Json:
    return {
        "name": host.name,
        "problem": host.problem,
        "age_seconds": age(host.seen_at, now),
        "memory_used_bytes": host.memory_used,
        "memory_limit_bytes": host.memory_limit,
        "memory_scope": host.memory_scope,
        "shm_used_bytes": host.shm_used,
        "shm_limit_bytes": host.shm_limit,
        "ports": None if host.ports is None else list(map(_port, host.ports)),
    }


def _port(port: Port) -> Json:
    return {
        "name": port.name,
        "kind": port.kind,
        "ranks": port.ranks,
        "state": "down" if port.is_down else "up" if port.state == "up" else None,
        "down_reason": port.state if port.is_down else None,
        "times_down": port.downs,
        "rate_bits_per_second": port.rate,
        "sent_bytes_per_second": port.sent,
        "received_bytes_per_second": port.received,
        "errors": port.error_count,
        "error_counters": dict(port.errors or ()),
    }
