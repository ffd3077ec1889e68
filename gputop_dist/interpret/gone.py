"""What is left of a rank's state once the rank has exited, or can no longer be seen.

A node cannot know that it has been lost, nor what its scheduler says of its ranks. So these apply
to a finished state, wherever that was made.
"""

from msgspec.structs import replace

from gputop_dist.interpret.errors import death_of
from gputop_dist.model.cause import BlockedOn, Cause, Reason
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.snapshot import Exit
from gputop_dist.model.state import RankState


def out_of_sight(state: RankState) -> RankState:
    return replace(_waiting_for_nothing(state), is_blind=True)


def exited(state: RankState, exit: Exit) -> RankState:
    was_seen = state.pid is not None
    reason = Reason(BlockedOn.EXITED, exit_code=exit.code)
    cause = Cause(
        reason if was_seen else Reason(BlockedOn.EXITED_EARLIER),
        sites=(),
        needs_watching=False,
        in_torch_wait=False,
        may_await_gpu=state.uses_gpu and not (state.stack and state.stack.is_fresh),
        hides_calls=False,
    )
    return replace(
        _waiting_for_nothing(state), is_blind=False, is_working=False, is_stopped=False,
        cause=cause, death=death_of(state.rank, exit, was_seen),
    )  # fmt: skip


def _waiting_for_nothing(state: RankState) -> RankState:
    call = call_of(state.calls, None, state.location, state.still_since if state.is_dated else None)
    return replace(
        state, wait=None, waits_if_ahead=(), wait_if_level=None, oldest_pending=None, call=call
    )
