"""A whole run in a few lines: its pace, pauses, warnings and end."""

from gputop_dist.model.profile import StepBasis
from gputop_dist.model.run_summary import Pauses, RunSummary, StepTime, Warned
from gputop_dist.model.view import View
from gputop_dist.model.wording import brief_time, clock, duration, named
from gputop_dist.report.json_values import Json, rounded, value_json
from gputop_dist.report.verdict import title

STEP_WORDS: dict[StepBasis, str] = {
    "optimizer": "step",
    "backward": "backward pass",
    "pattern": "round of collectives",
}
# A pace that varies by less is given as one figure.
_NOTABLE_RATIO = 1.1


def run_facts(view: View) -> list[tuple[str, str]]:
    """Return each fact after its label. Only the dump of a recording has any."""
    if (run := view.run_summary) is None:
        return []
    progress = [
        f"steps {run.steps[0]} to {run.steps[1]}" if run.steps else "",
        f"loss {run.losses[0]:.4g} to {run.losses[1]:.4g}" if run.losses else "",
    ]
    pauses = (f"{kind} {_pauses_text(own)}" for kind, own in run.pauses.items())
    warnings = (f"{kind} {_warned_text(own)}" for kind, own in run.warnings.items())
    facts = {
        "Recorded": span_text(run),
        "Progress": ", ".join(filter(None, progress)),
        "Pace": _pace_text(run.step_time) if run.step_time else "no steps could be timed",
        "Pauses": "; ".join(pauses) or "none",
        "Warnings": "; ".join(warnings) or "none",
        "End": f"{end_text(view)}: {view.explanation.summary}",
    }
    return [(label, text) for label, text in facts.items() if text]


def span_text(run: RunSummary) -> str:
    read = f", of which {run.share_read:.0%} was read" * (run.share_read < 0.995)
    return f"{duration(run.end - run.start)} from {clock(run.start, True)}{read}"


def end_text(view: View) -> str:
    restarts = len(view.assessment.attempts)
    after = f" after {restarts} restart{'s' * (restarts > 1)}" * bool(restarts)
    return title(view.verdict) + after + " when last seen" * (not view.snapshot.job.ended)


def _pace_text(time: StepTime) -> str:
    text = f"{brief_time(time.whole.mean)} a {STEP_WORDS[time.basis]}"
    if time.whole.mean > _NOTABLE_RATIO * time.training.mean:
        text += f", or {brief_time(time.training.mean)} without evaluations and checkpoints"
    if time.slowest > _NOTABLE_RATIO * time.fastest:
        text += f"; {brief_time(time.fastest)} at its best, and {brief_time(time.slowest)} at worst"
    return text


def _pauses_text(own: Pauses) -> str:
    longest = f"{duration(own.longest)} from {clock(own.longest_at)}"
    if own.count == 1:
        return f"for {longest}"
    return f"{own.count} times for {duration(own.seconds)} in all, the longest {longest}"


def _warned_text(own: Warned) -> str:
    ranks = f"on {named(own.ranks)} " if own.ranks else ""
    return f"{ranks}for {duration(own.seconds)}, first at {clock(own.first_at)}"


def run_json(run: RunSummary) -> Json:
    time, (first_loss, last_loss) = run.step_time, run.losses or (None, None)
    return {
        "start": rounded(run.start),
        "end": rounded(run.end),
        "share_read": rounded(run.share_read),
        "step_seconds": time and round(time.whole.mean, 6),
        "step_basis": time and time.basis,
        "first_step": run.steps and run.steps[0],
        "last_step": run.steps and run.steps[1],
        "first_loss": value_json(first_loss),
        "last_loss": value_json(last_loss),
        "pauses": [
            {"kind": kind, "count": own.count, "seconds": rounded(own.seconds)}
            for kind, own in run.pauses.items()
        ],
        "warnings": [
            {
                "kind": kind,
                "ranks": sorted(own.ranks),
                "time": rounded(own.first_at),
                "seconds": rounded(own.seconds),
            }
            for kind, own in run.warnings.items()
        ],
    }
