"""What a reader of a rank's collectives gives. `Process` chooses the reader."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import Collective, Operation, Shape
from gputop_dist.model.snapshot import Group, Sight

OperationOf = Callable[
    [str, str, Sequence[int] | None, Sequence[Frame] | None, tuple[Shape, ...], tuple[str, ...],
     float | None, int | None],
    Operation,
]  # fmt: skip
"""Takes a recorded call's name, group, members, frames, shapes, dtypes, timeout and thread."""


class Collectives(NamedTuple):
    sight: Sight
    """`ring`, `counters`, or `none` when no process groups can be found in this build."""
    rank: int | None = None
    groups: tuple[Group, ...] = ()
    history: tuple[Collective, ...] = ()
    unknown_layout: bool = False


class Naming(NamedTuple):
    """How the caller turns a recorded call into an operation. A reader knows no op's meaning."""

    operation: OperationOf
    needs_functions_of: Callable[[str], bool]
    """Whether it needs the function names in this file of torch's. The others are not read."""


class CollectiveReader(Protocol):
    def read_groups(self) -> Collectives:
        """Read all but the history, which is cheap and tells the rank. Raises BadRead."""

    def read(self, naming: Naming) -> Collectives:
        """Read the groups and the recent calls. Raises BadRead."""

    def store_address(self) -> str | None:
        """Return where the members of its first group met."""
