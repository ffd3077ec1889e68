"""What diagnosis makes of a snapshot."""

from msgspec import Struct

from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import Collective


class Side(Struct, frozen=True):
    """Ranks that made the same call at a point of disagreement."""

    ranks: tuple[int, ...]
    op: str
    site: Frame | None
    detail: str = ""


class Verdict(Struct, frozen=True):
    status: str
    summary: str
    kind: str | None = None
    ranks: tuple[int, ...] = ()
    since: float | None = None
    timeout_in: float | None = None
    sites: tuple[Frame, ...] = ()
    sides: tuple[Side, ...] = ()
    evidence: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, str | None, tuple[int, ...]]:
        """What has to differ for the verdict to count as changed."""
        return self.status, self.kind, self.ranks

    @property
    def suspects(self) -> frozenset[int]:
        """The ranks to highlight: the named ones, or else every side of a disagreement."""
        return frozenset(self.ranks or (rank for side in self.sides for rank in side.ranks))


class Finding(Struct, frozen=True):
    kind: str
    ranks: tuple[int, ...]
    summary: str


class RankCall(Struct, frozen=True, gc=False):
    """A rank's oldest pending call, else its latest."""

    op: str | None
    group: str | None
    seq: int | None
    peer: int | None
    pending: bool
    since: float | None
    site: Frame | None
    site_inferred: bool = False
    last_issued: int | None = None
    entry: Collective | None = None


class RankStatus(Struct, frozen=True, gc=False):
    state: str
    phase: str | None = None
    """How far start-up has come."""
    call: RankCall | None = None
    location: Frame | None = None
    wait_share: float | None = None
    last_issued: tuple[int | None, ...] = ()
    """For each of the rank's groups, in order."""
    last_completed: tuple[int | None, ...] = ()


class Wait(Struct, frozen=True):
    """Ranks that are blocked in one call, and the ranks that they wait for."""

    ranks: tuple[int, ...]
    call: RankCall
    targets: tuple[int, ...]


class Attempt(Struct, frozen=True):
    """An earlier set of ranks of an elastic job, and how it ended."""

    number: int
    verdict: Verdict


class Assessment(Struct, frozen=True):
    verdict: Verdict
    statuses: dict[int, RankStatus]
    unseen_ranks: tuple[int, ...] = ()
    findings: tuple[Finding, ...] = ()
    waits: tuple[Wait, ...] = ()
    disagreement: tuple[str, int] | None = None
    """The group and sequence number at which histories first part."""
    steps_per_second: float | None = None
    attempts: tuple[Attempt, ...] = ()
    settled: bool = True
    """False while more watching is needed before a single answer can be given."""
    focus: frozenset[int] = frozenset()
    """The ranks whose whole history and fresh stacks would help."""
    urgent: bool = False
    """A look within the next second or two may turn this into an alarm."""
