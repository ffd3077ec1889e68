"""How far the job has come, and how fast it goes."""

import itertools

from gputop_dist.model.assessment import Assessment, RankStatus, StepRate
from gputop_dist.model.profile import StepBasis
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


@once_a_view
def progress_facts(view: View) -> list[str]:
    """The most telling first."""
    found, rate = leading(view.assessment), view.assessment.rate
    progress, ends_at = (found[1].progress, found[1].ends_at) if found else (None, None)
    step, epoch, loss = (progress.step, progress.epoch, progress.loss) if progress else (None,) * 3
    total = f"/{progress.total_steps}" if progress and progress.total_steps else ""
    facts = [
        "" if step is None else f"step {step}{total}",
        "" if loss is None else f"loss {loss:.4g}",
        rate_text(rate) if rate else "",
        f"{duration(ends_at - view.snapshot.time)} left" if ends_at else "",
        "" if epoch is None else f"epoch {round(epoch, 2):g}",
    ]
    return [fact for fact in facts if fact]
