"""All the jobs of one host at a glance, with its GPUs and who else holds those."""

from msgspec import Struct

from gputop_dist.model.hardware import Gpu
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View


class ListedJob(Struct, frozen=True, kw_only=True):
    """What the process table shows of a job. Anyone may read all of it but the folder."""

    pid: int
    user: str
    launcher: str
    script: str
    folder: str | None
    started_at: float
    world_size: int | None
    members: frozenset[int]
    """The pids of its launcher and its ranks."""
    family: frozenset[int]
    """Those, and all under them."""
    memory: int
    """The resident memory of its ranks."""
    has_lost_its_launcher: bool


class Bystander(Struct, frozen=True):
    """A process that holds a GPU, and is part of no job that can be seen."""

    pid: int
    user: str
    name: str
    has_lost_its_launcher: bool


class Holding(Struct, frozen=True):
    gpu: int
    pid: int
    memory: int | None


class BoardJob(Struct, frozen=True):
    listed: ListedJob
    view: View | None
    problem: str | None
    """Why there is no view, once it is known that none will come."""
    holdings: tuple[Holding, ...]

    @property
    def gpus(self) -> list[int]:
        """NVML may list a container's ranks under other pids, and the view then knows better."""
        ranks = self.view.snapshot.ranks if self.view else ()
        used = {use.index for sample in ranks if not sample.exit for use in sample.gpus}
        return sorted(used.union(own.gpu for own in self.holdings))


class Board(Struct, frozen=True, kw_only=True):
    time: float
    host: str
    memory: tuple[int, int] | None
    """What is used, and the limit."""
    gpus: tuple[Gpu, ...]
    gpus_seen_at: float | None
    gpus_gap: Unavailable | None
    jobs: tuple[BoardJob, ...]
    bystanders: tuple[tuple[Bystander, tuple[Holding, ...]], ...]
