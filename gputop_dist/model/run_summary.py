"""A whole recorded run, summed up."""

from typing import Literal

from msgspec import Struct

from gputop_dist.model.findings import FindingKind
from gputop_dist.model.profile import Spot, StepBasis, TrainingPhase

PauseKind = TrainingPhase | Literal["stalled", "busy", "idle"]
Peak = Literal["rank_memory", "workers_memory", "host_memory", "gpu_memory", "tensors"]


class Estimate(Struct, frozen=True):
    mean: float
    error: float
    """The standard error of the mean."""


class StepTime(Struct, frozen=True):
    """Seconds a step. Stalls are left out."""

    basis: StepBasis
    whole: Estimate
    training: Estimate
    """Without evaluations and checkpoints."""
    fastest: float
    slowest: float
    """This and the one before are the means of tenths of the run."""


class RankTime(Struct):
    """Where one rank was found while the job made its steps."""

    seconds: dict[Spot, float] = {}
    samples: int = 0
    workers: dict[Spot, int] = {}
    """The samples of its loader workers while they made batches."""


class Pauses(Struct):
    """All those of one kind."""

    count: int = 0
    seconds: float = 0.0
    longest: float = 0.0
    longest_at: float = 0.0


class Warned(Struct):
    """All the warnings of one kind."""

    first_at: float
    ranks: set[int] = set()
    seconds: float = 0.0


class RunSummary(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    share_read: float
    """Of the recording's samples. A very long one is read in stretches."""
    step_times: dict[StepBasis, StepTime]
    """In each unit that could be counted, the best first."""
    steps: tuple[int, int] | None
    losses: tuple[float, float] | None
    """This and the one before are the first and the last that were read."""
    pauses: dict[PauseKind, Pauses]
    warnings: dict[FindingKind, Warned]
    time_by_rank: dict[int, RankTime]
    peaks: dict[Peak, int]
    gpu_utilization: float | None
    source_lines: dict[tuple[str, int], str]
    """By file and line. Profiles have no source text, and stacks and call sites have some."""

    @property
    def step_time(self) -> StepTime | None:
        return next(iter(self.step_times.values()), None)
