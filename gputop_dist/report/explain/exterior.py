"""Jobs whose memory may not be read."""

from collections.abc import Sequence

from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.faults import AlarmAfter
from gputop_dist.model.outside_faults import (
    Bearing,
    BusyFromOutside,
    OutsideDoubt,
    StillFromOutside,
)
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.verdict import SeenFromOutside
from gputop_dist.model.view import Explanation
from gputop_dist.model.wording import clock, named, sentence
from gputop_dist.report.explain.advance import DOING
from gputop_dist.report.explain.blocked import WORDS
from gputop_dist.report.explain.phrases import ALL_NODES_STEP, hardware_evidence, hardware_steps

# The kernel tells less than a stack does, so these say less than their usual words.
_BLOCKED = {
    BlockedOn.GPU: "waiting in a GPU kernel",
    BlockedOn.LOCK: "asleep in a collective or on a lock",
    BlockedOn.SLEEP: "in one long sleep",
    BlockedOn.EXITED: "gone",
}
_DOUBTS: dict[OutsideDoubt, str] = {
    "unseen_ranks": "ranks that are out of sight may be working",
    "traffic": "its ranks still exchange data, as a heartbeat or a very light job does",
    "polling": "every rank keeps waking, and may be getting on with little work",
    "input": "it may only be waiting for input",
}
_MOST_BEARINGS = 4


def _being(bearing: Bearing, who: str = "") -> str:
    """`who` takes the place of the ranks' numbers, where those are only guesses."""
    who, is_one = who or named(bearing.ranks), len(bearing.ranks) == 1
    on = bearing.blocked_on or BlockedOn.UNKNOWN
    what = DOING[bearing.work] if bearing.work else _BLOCKED.get(on) or WORDS[on][0]
    if bearing.work or not bearing.gpu_rests:
        return f"{who} {'is' if is_one else 'are'} {what}"
    what = "asleep" if on is BlockedOn.LOCK else what
    return f"{who} {'has' if is_one else 'each have'} an idle GPU and a main thread that is {what}"


def _each(bearings: Sequence[Bearing]) -> list[str]:
    return [sentence(_being(bearing)) for bearing in bearings[:_MOST_BEARINGS]]


def _permission(gap: Unavailable | None, needs: str) -> tuple[str, list[str]]:
    """Return the evidence that says what is missing, and the step that brings it."""
    why = f": {gap.reason}" if gap else ""
    return (
        f"This is seen from outside. {needs} permission to read the job's memory{why}.",
        [sentence(gap.remedy)] if gap else [],
    )


def standstill(fault: StillFromOutside) -> Explanation:
    since = f"since {clock(fault.since)}{'' if fault.is_dated else ' or earlier'}"
    summary, evidence = f"the job has stood still {since}", _each(fault.bearings)
    needs = "The rank and the line need"
    if fault.doubt:
        summary += f", but {_DOUBTS[fault.doubt]}"
    elif fault.ranks or fault.odd_pid:
        odd = _being(fault.bearings[0], "" if fault.ranks else f"process {fault.odd_pid}")
        others = "the other" if len(fault.bearings[1].ranks) == 1 else "the others"
        rest = _being(fault.bearings[1], "" if fault.ranks else others)
        summary = f"{summary}: {odd}, while {rest}"
        if isinstance(fault, BusyFromOutside):
            summary = f"{odd}, while {rest}"
        evidence, needs = [], "The line needs" if fault.ranks else needs
    else:
        summary += ", and nothing singles out a rank"
    if fault.alarm_after is not AlarmAfter.NEVER and not fault.has_trained:
        evidence.append(
            "Nothing shows that it trains. A server with an empty queue looks the same."
        )
    if fault.output_at:
        evidence.append(f"Its log was last written at {clock(fault.output_at)}.")
    missing, steps = _permission(fault.refusal, needs)
    if fault.doubt == "unseen_ranks":
        steps.append(ALL_NODES_STEP)
    evidence += [missing, *hardware_evidence(fault.hardware)]
    return Explanation(summary, tuple(evidence), (*steps, *hardware_steps(fault.hardware)))


def moving(job: SeenFromOutside) -> Explanation:
    missing, steps = _permission(job.refusal, "Steps, collectives and lines need")
    evidence = [missing]
    if len(job.advancing) < sum(len(bearing.ranks) for bearing in job.bearings):
        summary = "whether the job advances cannot be seen from outside"
        evidence = [*_each(job.bearings), missing]
    else:
        summary = f"{named(job.advancing, 'is', 'are')} running"
        summary += f"; {named(job.unseen, 'is', 'are')} out of sight" if job.unseen else ""
    steps += [ALL_NODES_STEP] if job.unseen else []
    return Explanation(sentence(summary), tuple(evidence), tuple(steps))


def about_guesses(guessed: Sequence[tuple[int, int | None]]) -> str:
    """Return the sentence to follow a summary that has a rank's guessed number in it."""
    if not guessed:
        return ""
    rank, pid = guessed[0]
    return f" Ranks are numbered by their start here, and rank {rank} stands for process {pid}."
