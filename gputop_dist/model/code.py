"""A place in a job's code, and what is found there."""

import re

from msgspec import Struct

_OWN_TO_A_RANK = frozenset(
    ("rank", "pid", "seed", "port", "device", "gpu", "main", "master", "chief", "leader", "peer")
)

Value = bool | int | float | tuple[int, ...] | None
"""All that is kept of a variable. A tuple is a tensor's shape. A string is never read."""


class Frame(Struct, frozen=True, gc=False, cache_hash=True):
    file: str
    line: int
    """0 in native code."""
    function: str
    text: str = ""
    """The source line, where it could be read. It is for people, and decides nothing."""

    @property
    def code(self) -> tuple[str, str]:
        """The same on every line of its function, and on every rank."""
        return self.file, self.function

    @property
    def named_code(self) -> tuple[str, str]:
        """Like `code`, and the same in a copy of the job that lies in another folder."""
        return self.file.rpartition("/")[2], self.function

    @property
    def place(self) -> str:
        name = self.file.rpartition("/")[2]
        return f"{name}:{self.line}" if self.line else name


class Variable(Struct, frozen=True, gc=False):
    name: str
    """Like `step`, `self.step`, `len(shard)` or `batch.shape`."""
    value: Value
    in_loop: bool = False
    """A loop that the frame is inside assigns to it."""

    @property
    def names_its_rank(self) -> bool:
        """By convention it is meant to differ, as `local_rank` and `is_main` are."""
        return not _OWN_TO_A_RANK.isdisjoint(re.split(r"[\W_]+", self.name.lower()))


class Wrapper(Struct, frozen=True, gc=False):
    """The state of a DistributedDataParallel wrapper."""

    finds_unused: bool
    has_synced: bool
    """Its last forward pass was one whose gradients are to be reduced."""


class Scope(Struct, frozen=True, gc=False):
    """The variables of one frame. At a module's level they are its globals."""

    site: Frame
    variables: tuple[Variable, ...]
    loops: tuple[int, ...] = ()
    """The first line of each loop that the frame is inside."""
    rounds: tuple[int | None, ...] = ()
    """How far each of those loops has come, where that can be read."""
    wrapper: Wrapper | None = None
    """The first DDP wrapper among the variables."""

    @property
    def code(self) -> tuple[str, str]:
        return self.site.code


class Handled(Struct, frozen=True, gc=False):
    """An exception that a thread is handling."""

    type: str
    message: str
    site: Frame | None
    """Where it was raised."""
