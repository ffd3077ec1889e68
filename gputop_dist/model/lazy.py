"""Values that are built when they are first read.

Histories and groups would be most of a large job's memory, and few ranks' are ever looked at.
"""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar, overload

from msgspec import Struct

T = TypeVar("T")


class Lazy(Struct, Generic[T], gc=False):
    """It has either its value, or a source to ask for that by a key."""

    built: T | None
    source: Callable[[int], T] | None = None
    key: int = 0

    @property
    def value(self) -> T:
        if self.built is None:
            assert self.source
            self.built = self.source(self.key)
        return self.built


class LazyTuple(Lazy[tuple[T, ...]], gc=False):
    """It stands in a field that is declared as a Sequence. Its length is known without building."""

    length: int = 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        return iter(self.value)

    def __eq__(self, other: object) -> bool:
        return other == self.value

    def __ne__(self, other: object) -> bool:
        return other != self.value

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> tuple[T, ...]: ...
    def __getitem__(self, at: int | slice) -> T | tuple[T, ...]:
        return self.value[at]
