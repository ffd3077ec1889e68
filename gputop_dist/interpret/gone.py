"""What is left of a rank's state once the rank has exited, or can no longer be seen.

A node cannot know that it has been lost, nor what its scheduler says of its ranks. So these apply
to a finished state, wherever that was made.
"""

from msgspec.structs import replace

from gputop_dist.interpret.tables.errors import death_of
from gputop_dist.model.blockage import Blockage, BlockedOn, Reason
from gputop_dist.model.coverage import Coverage
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.snapshot import Exit
from gputop_dist.model.state import RankState
from gputop_dist.model.wait import NO_WAITS


def out_of_sight(state: RankState) -> RankState:
    return replace(_waiting_for_nothing(state), visibility="none", outline=None)


def exited(state: RankState, exit: Exit, coverage: Coverage) -> RankState:
    # A log tells how a rank ended, whether or not it gives a pid.
    was_seen = state.pid is not None or not coverage.over_time
    training, progress = state.training, state.training.progress
    on = BlockedOn.EXITED if was_seen else BlockedOn.EXITED_EARLIER
    may_await_gpu = state.resources.uses_gpu and not (state.place and state.place.is_fresh)
    # A rank may have gone on to its next step since it was read, unless it was blocked.
    is_current = training.step_is_current and state.work is None and (exit.code or 0) < 0
    if progress and progress.is_final:
        is_current = progress.passes == training.backward_passes
    return replace(
        _waiting_for_nothing(state), work=None, hold=None,
        blockage=Blockage(Reason(on, exit_code=exit.code), may_await_gpu=may_await_gpu),
        training=replace(training, step_is_current=is_current),
        visibility="collectives" if state.is_blind else state.visibility,
        death=death_of(state.rank, exit, was_seen),
    )  # fmt: skip


def _waiting_for_nothing(state: RankState) -> RankState:
    since = state.advance.still_since if state.advance.is_dated else None
    return replace(state, waits=NO_WAITS, call=call_of(state.calls, None, state.location, since))
