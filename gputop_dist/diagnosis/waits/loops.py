"""Which side has gone on to its next step, by the counters of the ranks' own loops."""

from collections.abc import Sequence

from gputop_dist.model.faults import Blame, Sign
from gputop_dist.model.state import JobState, RankState


def skipped_backward(job: JobState, sides: Sequence[Sequence[int]]) -> Blame | None:
    """It is a step ahead, and yet has run fewer backward passes, as after a swallowed error."""
    ahead = _side_ahead(job, sides)
    if ahead is None:
        return None
    own, theirs = (job.ranks[sides[at][0]].backward_passes for at in (ahead, 1 - ahead))
    if own is None or theirs is None or own >= theirs:
        return None
    return Blame(Sign.SKIPPED_BACKWARD, (ahead,), departing=tuple(sides[ahead]))


def went_on_alone(job: JobState, sides: Sequence[Sequence[int]]) -> Blame | None:
    """A GPU's queue lets any rank run ahead, so there being ahead shows nothing."""
    ahead = _side_ahead(job, sides)
    if ahead is None or len(sides[ahead]) >= len(sides[1 - ahead]):
        return None
    if any(job.ranks[side[0]].uses_gpu for side in sides):
        return None
    return Blame(Sign.STEP_AHEAD, (ahead,), departing=tuple(sides[ahead]))


def _side_ahead(job: JobState, sides: Sequence[Sequence[int]]) -> int | None:
    if len(sides) != 2:
        return None
    first, second = (_counters(job.ranks[side[0]]) for side in sides)
    for code, counters in first.items():
        theirs = second.get(code, {})
        leads = {value - theirs[name] for name, value in counters.items() if name in theirs} - {0}
        if leads:
            return 0 if leads == {1} else 1 if leads == {-1} else None
    return None


def _counters(state: RankState) -> dict[tuple[str, str], dict[str, int]]:
    """The outermost frame's first."""
    return {
        scope.code: {
            variable.name: variable.value
            for variable in scope.variables
            if variable.in_loop and type(variable.value) is int and not variable.names_its_rank
        }
        for scope in reversed(state.scopes)
    }
