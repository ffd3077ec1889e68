"""Joins the ranks' own views of their process groups into the job's groups."""

from collections.abc import Sequence

from gputop_dist.model.collectives import Group


class JobGroup:
    """One communicator, shared by its members. Sequence numbers compare only within it."""

    __slots__ = ("backend", "declared", "description", "name", "observed", "size")

    def __init__(self, group: Group) -> None:
        self.name = group.name
        self.description = group.description
        self.backend = group.backend
        self.size = group.size
        self.declared = group.members
        self.observed: set[int] = set()

    @property
    def members(self) -> Sequence[int]:
        return self.declared or sorted(self.observed)

    @property
    def is_whole(self) -> bool:
        """Whether every member is known."""
        return self.declared is not None or 0 < self.size <= len(self.observed)

    @property
    def on_stream(self) -> bool:
        """Calls return at once and run in order on the GPU, so the CPU runs ahead of them."""
        return self.backend not in ("gloo", "mpi")

    @property
    def label(self) -> str:
        if self.description in ("", "undefined"):
            return f"group {self.name[:8]}"
        return f"group {self.name[:8]} ({self.description})"


class JobGroups:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str, int | None], JobGroup] = {}

    def join(self, rank: int, group: Group) -> JobGroup:
        # Disjoint groups can share a name, when each is made by its own members alone.
        key = group.name, group.backend, group.members[0] if group.members else None
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = JobGroup(group)
        if found.declared is None:
            found.observed.add(rank)
        return found
