"""Everything that is shown at one moment."""

from msgspec import Struct

from gputop_dist.model.assessment import Assessment, WaitEdge
from gputop_dist.model.curve import Curves
from gputop_dist.model.findings import FindingKind
from gputop_dist.model.log_account import LogAccount
from gputop_dist.model.run_summary import RunSummary
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.verdict import Kind, Status, Verdict

STALE_SECONDS = 5.0
"""What is older than this is shown with its age, or dimmed."""


class Explanation(Struct, frozen=True):
    """A verdict in words."""

    summary: str
    evidence: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    """These say how to see more. What to change is the fix of a known cause."""


class Event(Struct, frozen=True):
    """A change of the verdict, or a new warning."""

    time: float
    status: Status | None
    """None for a warning."""
    kind: Kind | FindingKind | None
    summary: str


class PastWarning(Struct, frozen=True):
    """A warning that was raised, and has ceased."""

    kind: FindingKind
    ranks: tuple[int, ...]
    summary: str
    first_at: float
    last_at: float


class Run(Struct, frozen=True):
    """A whole recording."""

    start: float
    end: float
    read_to: float
    marks: tuple[Event, ...]
    """Those up to `read_to`. The first is the verdict that it starts with."""

    @property
    def events(self) -> tuple[Event, ...]:
        return self.marks[1:]


class View(Struct, frozen=True, dict=True):
    snapshot: Snapshot
    assessment: Assessment
    explanation: Explanation
    curves: Curves = Curves()
    events: tuple[Event, ...] = ()
    log: tuple[str, ...] = ()
    is_provisional: bool = False
    """One more look may turn it into an alarm, which should then be the first answer."""
    answers_request: bool = False
    """It holds the stacks that were asked for."""
    run: Run | None = None
    """In the screen's replay."""
    past_warnings: tuple[PastWarning, ...] = ()
    hang_waits: tuple[WaitEdge, ...] = ()
    """Of a job that has failed over a hang, the waits as they were last seen."""
    account: LogAccount | None = None
    """Given where the verdict is from logs."""
    run_summary: RunSummary | None = None
    """Given in the dump of a recording."""

    @property
    def verdict(self) -> Verdict:
        return self.assessment.verdict
