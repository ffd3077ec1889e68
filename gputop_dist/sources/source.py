"""What the monitor needs of a live source."""

from typing import Protocol

from gputop_dist.model.snapshot import Snapshot


class Source(Protocol):
    def sample(self) -> Snapshot:
        """One look, within a few seconds whatever the job and its host do."""

    def request_stacks(self, native: bool = False) -> None:
        """Have the next sample take the stacks of every rank and worker."""

    def request_history(self, ranks: frozenset[int]) -> None:
        """Name the ranks whose whole history and stacks matter now."""

    def request_profile(self) -> None:
        """From now on sample faster, and give each rank's whole stacks with every sample."""

    def close(self) -> None: ...
