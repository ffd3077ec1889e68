"""Everything that is shown at one moment."""

from msgspec import Struct

from gputop_dist.model.assessment import Assessment
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.verdict import Kind, Status, Verdict


class Curve(Struct, frozen=True):
    label: str
    unit: str
    """`bytes` or `watts`."""
    values: tuple[float, ...]
    """The highest of each stretch of time, oldest first."""
    latest: float
    limit: float
    since: float


class Explanation(Struct, frozen=True):
    """A verdict in words."""

    summary: str
    evidence: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()


class Event(Struct, frozen=True):
    """A change of the verdict."""

    time: float
    status: Status
    kind: Kind | None
    summary: str


class View(Struct, frozen=True):
    snapshot: Snapshot
    assessment: Assessment
    explanation: Explanation
    sparks: dict[int, bytes] = {}
    """By rank: recent GPU utilization, or CPU without a GPU, in percent."""
    curves: dict[str, tuple[Curve, ...]] = {}
    """By host."""
    events: tuple[Event, ...] = ()
    log: tuple[str, ...] = ()
    is_provisional: bool = False
    """One more look may turn it into an alarm, which should then be the first answer."""
    answers_request: bool = False
    """It holds the stacks that were asked for."""
    span: tuple[float, float] | None = None
    """The first and last time of the recording that it comes from."""

    @property
    def verdict(self) -> Verdict:
        return self.assessment.verdict
