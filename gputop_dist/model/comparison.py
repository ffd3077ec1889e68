"""How the pace of one run, B, differs from that of another, A."""

from typing import Literal

from msgspec import Struct

from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Part, Shares
from gputop_dist.model.run_summary import StepTime

Change = Literal["slower", "faster", "same", "unclear", "unknown"]
"""It is `unclear` if the runs differ by no more than each varies, and `unknown` without steps."""


class ExtraTime(Struct, frozen=True):
    """A line at which one run spends more of a step than the other."""

    site: Frame | None
    part: Part
    seconds: float
    inner: Frame | None = None
    """The library's line under it, if most of that time is there."""
    in_workers: bool = False
    """The line is the loader workers', and the time is their rank's wait for them."""


class Comparison(Struct, frozen=True):
    change: Change
    shares: tuple[Shares | None, Shares | None]
    step_times: tuple[StepTime, StepTime] | None = None
    seconds: tuple[float, float] | None = None
    """A step's, as they were compared."""
    without_pauses: bool = False
    """Only the time outside evaluations and checkpoints has surely changed."""
    extra: tuple[ExtraTime, ...] = ()
    """In the slower run, the most first."""
    ranks: tuple[int, ...] = ()
    """The ranks that spend it, if only some do."""
