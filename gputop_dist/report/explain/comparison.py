"""How two runs differ, in one sentence."""

from gputop_dist.model.comparison import Comparison, ExtraTime
from gputop_dist.model.wording import brief_time, named
from gputop_dist.report.explain.pace import IN_PART, spent_text
from gputop_dist.report.run_summary import STEP_WORDS

_MOST = 0.6


def comparison_text(found: Comparison) -> str:
    if found.step_times is None or found.seconds is None:
        return (
            "The runs' pace cannot be compared, as they have no steps that were timed alike; "
            "record at least 10 s of each while it trains."
        )
    (a, b), unit = found.seconds, STEP_WORDS[found.step_times[0].basis]
    apart = ", apart from evaluations and checkpoints" * found.without_pauses
    times = f"{brief_time(b)} a {unit} against {brief_time(a)}{apart}"
    if found.change == "same":
        return f"No change: B takes {times} in A."
    if found.change == "unclear":
        return f"No sure change: B takes {times} in A, but each run varies by as much."
    ratio = max(a, b) / min(a, b)
    by = f"{ratio:.1f} times" if ratio >= 1.5 else f"{abs(b / a - 1):.0%}"
    return f"B is {by} {found.change} than A ({times}){_where(found, abs(b - a))}."


def _where(found: Comparison, gap: float) -> str:
    who = "B" if found.change == "slower" else "A"
    ranks = f"on {named(found.ranks)}" if found.ranks else "on all ranks"
    if not all(found.shares):
        return ", and they have no profiles to show where"
    if not found.extra:
        return f", and no one line of {who} has gained that time, {ranks}"
    most = found.extra[0]
    if most.seconds >= _MOST * gap:
        return f": {who} spends the extra time {place_text(most)}, {ranks}"
    spent = f"the largest part, {brief_time(most.seconds)}, {place_text(most)}"
    return f": {who} spends the extra time in several places, {spent}, {ranks}"


def place_text(extra: ExtraTime) -> str:
    doing = "waiting for its loader's workers" if extra.in_workers else IN_PART[extra.part]
    return spent_text(doing, [frame for frame in (extra.inner, extra.site) if frame])
