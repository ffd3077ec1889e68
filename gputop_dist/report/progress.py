"""How far the job has come, and how fast it goes."""

import itertools

from gputop_dist.model.assessment import Assessment, RankStatus, StepRate
from gputop_dist.model.profile import Progress, StepBasis, TrainingPhase
from gputop_dist.model.view import View
from gputop_dist.model.wording import duration
from gputop_dist.report.memo import once_a_view

_BY: dict[StepBasis, str] = {"optimizer": "", "backward": " by backward", "pattern": " by pattern"}
BASES: dict[StepBasis, str] = {
    "optimizer": "A step is an optimizer step.",
    "backward": "No optimizer step can be counted, so a step is a backward pass.",
    "pattern": "No optimizer step can be counted, so a step is a round of repeating collectives.",
}
# In a pipeline only the last stage has a loss.
_MOST_SEARCHED = 1024


def leading(assessment: Assessment) -> tuple[int, RankStatus] | None:
    """The lowest rank that knows a loss, or else any progress."""
    statuses, first = assessment.statuses, None
    for rank in itertools.chain(
        itertools.islice(statuses, _MOST_SEARCHED), itertools.islice(reversed(statuses), 1)
    ):
        if progress := statuses[rank].progress:
            if progress.loss is not None:
                return rank, statuses[rank]
            first = first or (rank, statuses[rank])
    return first


def rate_text(rate: StepRate) -> str:
    each = rate.per_second
    figure, unit = (1 / each, "s/step") if each < 0.5 else (each, "steps/s")
    return f"{figure:{'.3g' if figure < 100 else '.0f'}} {unit}{_BY[rate.basis]}"


def pause_of(assessment: Assessment) -> TrainingPhase | None:
    """Return what the job does in place of training. Often one rank does it, and the rest wait."""
    statuses = itertools.islice(assessment.statuses.values(), _MOST_SEARCHED)
    phases = (status.training_phase for status in statuses)
    return next((phase for phase in phases if phase not in (None, "training")), None)


def progress_of(view: View) -> Progress:
    found = leading(view.assessment)
    return (found and found[1].progress) or Progress()


def seconds_left(view: View) -> float | None:
    found = leading(view.assessment)
    ends_at = found[1].ends_at if found else None
    return ends_at and max(0.0, ends_at - view.snapshot.time)


def step_text(progress: Progress) -> str:
    total = f"/{progress.total_steps}" if progress.total_steps else ""
    return "" if progress.step is None else f"{progress.step}{total}"


def pace_text(view: View) -> str:
    """The rate of a job that has trained and now pauses is no longer true."""
    rate, pause = view.assessment.rate, pause_of(view.assessment)
    first = next(iter(view.assessment.statuses.values()), None)
    if rate is None or (pause and first and first.basis.training.backward_passes):
        return pause or ""
    return f"{pause}, {rate_text(rate)}" if pause else rate_text(rate)


@once_a_view
def progress_facts(view: View) -> list[str]:
    """The most telling first."""
    progress, left = progress_of(view), seconds_left(view)
    facts = [
        "" if progress.step is None else f"step {step_text(progress)}",
        "" if left is None else f"{duration(left)} left",
        pace_text(view),
        "" if progress.loss is None else f"loss {progress.loss:.4g}",
        "" if progress.epoch is None else f"epoch {round(progress.epoch, 2):g}",
    ]
    return [fact for fact in facts if fact]
