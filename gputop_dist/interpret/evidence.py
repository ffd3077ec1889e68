"""One rank's sample, with what has been read out of it so far."""

from msgspec import Struct

from gputop_dist.interpret.activity import Activity
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.model.code import Frame
from gputop_dist.model.coverage import Coverage
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Stack, Thread

# Effort is measured after the stack is taken, in the same look.
_SAME_LOOK_SECONDS = 0.5


class Evidence(Struct, frozen=True, gc=False):
    sample: RankSample
    reading: LogReading
    activity: Activity
    stack: Stack | None
    trainer: Thread | None
    """The training thread, if it was seen whole and since the rank's collectives last moved."""
    awaited: tuple[Thread, ...]
    """The threads that it waits for."""
    issuers_ended: bool
    location: Frame | None
    awaits_gpu: bool
    coverage: Coverage

    @property
    def stack_is_current(self) -> bool:
        return bool(self.trainer and self.stack and is_current(self.stack, self.activity))


def is_current(stack: Stack, activity: Activity) -> bool:
    """Whether it was taken after the last work that its rank did."""
    return stack.taken_at >= activity.moved_at - _SAME_LOOK_SECONDS
