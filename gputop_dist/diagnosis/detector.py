"""The one entry to diagnosis: snapshots go in, in order, and assessments come out."""

from collections.abc import Sequence

from gputop_dist.diagnosis.absence import is_working
from gputop_dist.diagnosis.blocking import Block, blocks_in
from gputop_dist.diagnosis.deaths import ending_of
from gputop_dist.diagnosis.divergence import WITNESSES
from gputop_dist.diagnosis.fault import Fault, Patience
from gputop_dist.diagnosis.faults import faults_in
from gputop_dist.diagnosis.hardware import gpu_findings, lost_hosts
from gputop_dist.diagnosis.meetings import meetings_in
from gputop_dist.diagnosis.pacing import Pacing
from gputop_dist.diagnosis.scene import Scene, SceneBuilder
from gputop_dist.diagnosis.statuses import statuses_of, waits_of
from gputop_dist.diagnosis.thresholds import PROVEN_SECONDS, Thresholds
from gputop_dist.diagnosis.trends import Trends
from gputop_dist.diagnosis.verdicts import Ruling, merged, rule, time_left
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.verdict import Assessment, Attempt, Finding, Verdict

_MOST_FINDINGS_OF_A_KIND = 8
_FINDINGS_WITH_A_LINE = ("straggler", "host_memory")
_MOST_FOCUSED = 32
_MOST_ATTEMPTS = 100
_RECENT_SECONDS = 1.0
_UNWINDING_SECONDS = 180.0


class Detector:
    """It does no I/O and reads no clock, so a recording gives the verdicts that it gave live."""

    def __init__(self, hang_after: float | None = None) -> None:
        self._hang_after = hang_after
        self._attempt: int | None = None
        self._attempts: tuple[Attempt, ...] = ()
        self._verdict: Verdict | None = None
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._scenes = SceneBuilder()
        self._thresholds = Thresholds(self._hang_after)
        self._pacing = Pacing()
        self._trends = Trends()
        self._last_wait: Verdict | None = None
        self._last_wait_at = 0.0

    def assess(self, snapshot: Snapshot) -> Assessment:
        self._follow_attempts(snapshot)
        scene = self._scenes.build(snapshot)
        self._thresholds.learn(scene)
        blocks = blocks_in(scene)
        meetings = meetings_in(scene, blocks)
        ending = ending_of(scene, self._last_wait, self._last_wait_at)
        faults = [] if ending else faults_in(scene, blocks, meetings)
        ruling = Ruling(ending) if ending else rule(faults, scene, blocks, self._thresholds)
        if ending is None:
            self._remember_wait(ruling, faults, scene, blocks)
        self._verdict = verdict = ruling.verdict
        pace = self._pacing.update(scene)
        findings = [*lost_hosts(scene), *gpu_findings(scene)]
        if verdict.status == "starting":
            self._trends = Trends()  # Memory always climbs while a job loads.
        else:
            findings = [*self._trends.findings(scene), *findings]
        moving = verdict.status == "healthy"
        urgent = verdict.status != "hung" and any(map(self._is_about_to_ripen, faults))
        return Assessment(
            verdict,
            statuses_of(scene, blocks, verdict, ruling.blame, pace.wait_shares),
            scene.unseen,
            _few_of_each([*findings, *(pace.findings if moving else ())]),
            waits_of(meetings, scene, blocks),
            next((fault.disagreement for fault in ruling.faults if fault.disagreement), None),
            pace.steps_per_second if moving else None,
            self._attempts,
            not urgent and self._is_settled(verdict, faults, scene, blocks),
            _focus(faults, pace.findings, findings),
            urgent,
        )

    def _follow_attempts(self, snapshot: Snapshot) -> None:
        if self._attempt is not None and snapshot.job.attempt != self._attempt and self._verdict:
            ended = Attempt(self._attempt, self._verdict)
            self._attempts = (*self._attempts, ended)[-_MOST_ATTEMPTS:]
            self._begin_attempt()
        self._attempt = snapshot.job.attempt

    def _remember_wait(
        self, ruling: Ruling, faults: list[Fault], scene: Scene, blocks: dict[int, Block]
    ) -> None:
        """torch's timeout can be shorter than our thresholds, so a young fault is kept too."""
        timeout_in = time_left(blocks, scene.now)
        if self._is_unwinding(scene):
            return
        if ruling.faults:
            self._last_wait = ruling.verdict
        elif lasting := [fault for fault in faults if fault.age >= _RECENT_SECONDS]:
            self._last_wait = merged("waiting", lasting, timeout_in).verdict
        else:
            self._last_wait = None
        self._last_wait_at = scene.now

    def _is_unwinding(self, scene: Scene) -> bool:
        """Once torch's timeout has struck, its victims leave their calls and look like culprits."""
        last = self._last_wait
        if last is None or last.timeout_in is None:
            return False
        return 0 < scene.now - self._last_wait_at - last.timeout_in < _UNWINDING_SECONDS

    def _is_about_to_ripen(self, fault: Fault) -> bool:
        if fault.patience is Patience.PROVEN:
            return fault.age >= PROVEN_SECONDS / 4
        return fault.glimpsed and fault.age >= self._thresholds.alarm(fault.patience)

    def _is_settled(
        self, verdict: Verdict, faults: list[Fault], scene: Scene, blocks: dict[int, Block]
    ) -> bool:
        """Without timestamps, only more watching tells a pause from a hang."""
        if verdict.status in ("hung", "failed", "finished") or scene.snapshot.from_dumps:
            return True
        views = [view for view in scene.ranks.values() if not (view.sample.exit or view.blind)]
        if any(fault.patience is Patience.PROVEN for fault in faults):
            return False
        if any(fault.kind in ("busy", "unknown") for fault in faults) and verdict.since:
            return True
        if all(view.sample.dated for view in views):
            return True
        # With stacks alone nothing is ever dated, and progress shows only as activity.
        by_stacks = (view.activity for view in views if view.sample.sight == "stacks")
        if any(activity.moved_at > activity.began + _RECENT_SECONDS for activity in by_stacks):
            return verdict.status != "waiting"
        return not blocks and any(map(is_working, views))


def _focus(faults: list[Fault], *findings: Sequence[Finding]) -> frozenset[int]:
    parts = [part for f in faults for part in (f.ranks, *(side.ranks for side in f.sides))]
    parts += [f.ranks for found in findings for f in found if f.kind in _FINDINGS_WITH_A_LINE]
    return frozenset(rank for part in parts[:_MOST_FOCUSED] for rank in part[:WITNESSES])


def _few_of_each(findings: list[Finding]) -> tuple[Finding, ...]:
    counts: dict[str, int] = {}
    kept = []
    for finding in findings:
        counts[finding.kind] = counts.get(finding.kind, 0) + 1
        if counts[finding.kind] <= _MOST_FINDINGS_OF_A_KIND:
            kept.append(finding)
    return tuple(kept)
