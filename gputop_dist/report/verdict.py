"""The verdict and the job in words."""

import itertools
from collections.abc import Sequence

from gputop_dist.model.cause import Cause
from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Spot
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.verdict import Status, Verdict
from gputop_dist.model.view import Event, View
from gputop_dist.model.wording import clock, duration, named, size_of_limit
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.explain.sites import site_roles
from gputop_dist.report.explain.verdicts import explain
from gputop_dist.report.explain.warnings import Message, messages
from gputop_dist.report.memo import once_a_view
from gputop_dist.report.place import place_line
from gputop_dist.report.progress import progress_facts
from gputop_dist.report.spans import Line, bullet, labelled, wrap

_MOST_PLACES = 3
_STYLES = {
    "hung": "bad",
    "failed": "bad",
    "waiting": "warn",
    "unknown": "warn",
    "starting": "accent",
}


def status_style(status: Status | None) -> str:
    """A warning has no status."""
    return _STYLES.get(status, "good") if status else "warn"


def title(verdict: Verdict | Event, age: str = "") -> str:
    return (
        (verdict.status or "warning").upper() + age + (f" ({verdict.kind})" if verdict.kind else "")
    )


def headline(verdict: Verdict, snapshot: Snapshot) -> str:
    """Like `HUNG 1m12s (mismatch)`."""
    if verdict.since and verdict.status != "failed" and snapshot.coverage.over_time:
        return title(verdict, f" {duration(snapshot.time - verdict.since)}")
    return title(verdict)


def timeout_text(verdict: Verdict) -> str:
    if verdict.timeout_in is None:
        return ""
    if verdict.timeout_in < 0:
        return f"torch's timeout passed {duration(-verdict.timeout_in)} ago"
    return f"torch times out in {duration(verdict.timeout_in)}"


def change_line(view: View) -> Line:
    verdict = view.verdict
    return [
        (f"{clock(view.snapshot.time)}  ", "dim"),
        (headline(verdict, view.snapshot), status_style(verdict.status)),
        (f"  {view.explanation.summary}", ""),
    ]


@once_a_view
def job_facts(view: View) -> list[str]:
    """The most telling first."""
    snapshot, job = view.snapshot, view.snapshot.job
    count, world = len(snapshot.ranks), job.world_size or 0
    ranks = f"{count} of {world} ranks" if world > count else f"{count} rank{'s' * (count != 1)}"
    backends = {group.backend for rank in snapshot.ranks[:1] for group in rank.groups}
    facts = [
        job.name,
        f"{job.launcher} {job.pid}" if job.pid else "" if job.name else job.launcher,
        job.script,
        ranks if count or world or snapshot.coverage.over_time else "",
        f"{len(snapshot.hosts)} hosts" if len(snapshot.hosts) > 1 else "",
        f"attempt {max(job.attempt, job.restarts) + 1}" if job.attempt or job.restarts else "",
        *progress_facts(view),
        "+".join(sorted(backends)),
        f"up {duration(snapshot.time - job.started_at)}"
        if job.started_at and not job.ended
        else "",
    ]
    return [fact for fact in facts if fact]


@once_a_view
def memory_fact(view: View) -> str:
    """Of the host that is nearest to its limit."""
    uses = [(h.memory_used, h.memory_limit, h) for h in view.snapshot.hosts]
    known = [
        (used / limit, used, limit, h.memory_scope) for used, limit, h in uses if used and limit
    ]
    if not known:
        return ""
    _, used, limit, scope = max(known)
    return f"{scope} mem {size_of_limit(used, limit)}"


@once_a_view
def warnings_of(view: View) -> list[Message]:
    return messages(view.assessment.findings, view.verdict)


@once_a_view
def cited_sites(view: View) -> list[tuple[Frame, str]]:
    """Return each site with what it is."""
    roles = site_roles(view.verdict, view.assessment.statuses)
    return list(zip(view.verdict.sites, roles, strict=True))


def _site_lines(site: Frame, role: str) -> list[Line]:
    place = [("  ", ""), (f"{site.file}:{site.line}", "user"), (f" {site.function}: {role}", "")]
    return [place, [(f"      {site.text}", "dim")]] if site.text else [place]


def cause_lines(cause: Cause | None, width: int, indent: str = "") -> list[Line]:
    if cause is None:
        return []
    return [
        *labelled([(f"{indent}Cause: ", "accent")], cause.summary, width),
        *labelled([(f"{indent}Fix:   ", "good")], cause.fix, width),
    ]


def _warning_lines(message: Message, width: int) -> list[Line]:
    return bullet(message.text, width, "warn") + cause_lines(message.cause, width, "    ")


def _inside_frameworks(view: View, width: int) -> list[Line]:
    """The user's line may be no more than `trainer.train()`."""
    statuses, by_place = view.assessment.statuses, dict[Spot, list[int]]()
    for rank in view.verdict.ranks:
        place = statuses[rank].place if rank in statuses else None
        if place and place.inner and statuses[rank].state != "exited":
            by_place.setdefault(place.outlined, []).append(rank)
    starts = ((f"  {named(ranks)}: ", place) for place, ranks in by_place.items())
    lines = ([(start, ""), *place_line(place, width - len(start))] for start, place in starts)
    return list(itertools.islice(lines, _MOST_PLACES))


def where_lines(view: View, width: int) -> list[Line]:
    sites = (line for cited in cited_sites(view) for line in _site_lines(*cited))
    return [*_inside_frameworks(view, width), *sites]


def sentences_of(view: View) -> dict[str, Sequence[str]]:
    """Return what follows a verdict, by its heading."""
    attempts = view.assessment.attempts
    return {
        "Evidence": view.explanation.evidence,
        "Next steps": view.explanation.next_steps,
        "Warnings": [own.whole for own in warnings_of(view)],
        "Earlier attempts": [
            f"Attempt {a.number + 1}: {explain(a.verdict).summary}" for a in attempts
        ],
        "Unavailable": [f"{gap.source}: {gap_text(gap)}" for gap in view.snapshot.unavailable],
    }


def explanation_lines(view: View, width: int) -> list[Line]:
    sections = {"Where": where_lines(view, width)}
    for name, texts in sentences_of(view).items():
        style = "dim" if name == "Unavailable" else ""
        parts = (bullet(text, width, style) for text in texts)
        if name == "Warnings":
            parts = (_warning_lines(own, width) for own in warnings_of(view))
        sections[name] = [line for part in parts for line in part]
    return [
        line for name, lines in sections.items() if lines for line in [[(name, "head")], *lines]
    ]


def verdict_lines(view: View, width: int) -> list[Line]:
    verdict = view.verdict
    start = [(headline(verdict, view.snapshot), status_style(verdict.status))]
    return [
        [*start, (f"   {timeout_text(verdict)}", "dim")],
        *wrap(view.explanation.summary, width, "bold"),
        *cause_lines(verdict.cause, width),
    ]


def change_lines(view: View, width: int) -> list[Line]:
    lines: list[Line] = [[("Verdicts so far, and warnings", "head")]]
    for event in view.events:
        name = f"{title(event)}  ", status_style(event.status)
        lines += labelled([(f"{clock(event.time)}  ", "dim"), name], event.summary, width)
    return lines
