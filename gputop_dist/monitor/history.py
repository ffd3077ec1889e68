"""Turns snapshots into views: each step of diagnosis, and a bounded memory for the plots."""

from collections.abc import Sequence

from gputop_dist.causes.table import Causes
from gputop_dist.diagnosis.detector import Detector
from gputop_dist.interpret.job import Interpreter
from gputop_dist.model.assessment import Assessment, WaitEdge
from gputop_dist.model.curve import Curves
from gputop_dist.model.findings import Finding, FindingKind
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.view import Event, PastWarning, View
from gputop_dist.monitor.plots import extended
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.explain.verdicts import explain
from gputop_dist.report.explain.warnings import messages

_MOST_EVENTS, _MOST_PAST_WARNINGS = 200, 16
# A warning that comes and goes is one event.
_SAME_WARNING_SECONDS = 300.0
_Key = tuple[FindingKind, tuple[int, ...]]


class History:
    def __init__(self, hang_after: float | None) -> None:
        self._interpreter = Interpreter()
        self._identity: object = None
        self._detector = Detector(hang_after)
        self._causes = Causes()
        self._curves = Curves()
        self._events: tuple[Event, ...] = ()
        self._standing: dict[_Key, Finding] = {}
        self._raised_at: dict[_Key, float] = {}
        self._past: dict[_Key, PastWarning] = {}
        self._warned_at: dict[_Key, float] = {}
        self._seen_at = 0.0
        self._hang_waits: tuple[WaitEdge, ...] = ()

    def view_of(self, snapshot: Snapshot) -> View:
        job = self._interpreter.state_of(snapshot)
        assessment = self._causes.added_to(self._detector.assess(job), job)
        verdict, explanation = assessment.verdict, explain(assessment.verdict)
        new = self._new_warnings(assessment, snapshot.time)
        if verdict.identity != self._identity:
            new.insert(0, Event(snapshot.time, verdict.status, verdict.kind, explanation.summary))
        if new:
            self._identity, self._events = verdict.identity, (*self._events, *new)[-_MOST_EVENTS:]
        self._curves = extended(self._curves, snapshot, assessment)
        past = self._ceased(assessment.findings, snapshot.time)
        # Once the timeout has struck, its victims leave their calls one by one.
        if verdict.status != "failed" and (verdict.timeout_in or 0.0) >= 0:
            self._hang_waits = assessment.waits if verdict.faults else ()
        return View(
            snapshot, assessment, explanation, self._curves, self._events, past_warnings=past,
            hang_waits=self._hang_waits if verdict.kind == "timeout" else (),
        )  # fmt: skip

    def _new_warnings(self, assessment: Assessment, now: float) -> list[Event]:
        known = {
            key: at for key, at in self._warned_at.items() if now - at <= _SAME_WARNING_SECONDS
        }
        self._warned_at = known | {(own.kind, own.ranks): now for own in assessment.findings}
        if len(self._warned_at) == len(known):
            return []
        told = messages(assessment.findings, assessment.verdict)
        new = (own for own in told if (own.finding.kind, own.finding.ranks) not in known)
        return [Event(now, None, own.finding.kind, own.text) for own in new]

    def _ceased(self, findings: Sequence[Finding], now: float) -> tuple[PastWarning, ...]:
        """A death ends every warning, and those are what its report needs most."""
        standing, self._standing = self._standing, {(own.kind, own.ranks): own for own in findings}
        for key in self._standing.keys() - standing.keys():
            earlier = self._past.pop(key, None)
            self._raised_at[key] = earlier.first_at if earlier else now
        for key in (key for key in standing if key not in self._standing):
            text = finding_text(standing[key])
            self._past[key] = PastWarning(*key, text, self._raised_at.pop(key), self._seen_at)
            if len(self._past) > _MOST_PAST_WARNINGS:
                del self._past[next(iter(self._past))]
        self._seen_at = now
        return tuple(self._past.values())
