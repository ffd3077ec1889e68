"""When a job has been watched for long enough to give a single report on it."""

from gputop_dist.model.view import View
from gputop_dist.report.progress import pause_of, progress_of, seconds_left

_LONGEST_FORECAST_WAIT = 8.0
# The first step that is seen to end begins the timing, and a read may just miss one.
_STEPS_FOR_A_FORECAST = 3


def is_an_answer(view: View, waited: float) -> bool:
    return view.assessment.settled and not _awaits_forecast(view, waited)


def _awaits_forecast(view: View, waited: float) -> bool:
    """Whether a few more seconds will tell the time left of a job whose total is known."""
    if view.verdict.status != "healthy" or waited > _LONGEST_FORECAST_WAIT:
        return False
    progress, rate = progress_of(view), view.assessment.rate
    is_in_reach = rate is None or _LONGEST_FORECAST_WAIT * rate.per_second > _STEPS_FOR_A_FORECAST
    is_known = progress.done is not None and not pause_of(view.assessment)
    return is_known and is_in_reach and seconds_left(view) is None
