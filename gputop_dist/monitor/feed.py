"""What views come from, and what the screen's keys act on: a live monitor or a replay."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from gputop_dist.model.view import View


class Feed(Protocol):
    def views(self) -> Iterator[View]:
        """Blocks between views. Any other method may be called from another thread meanwhile."""

    def request_stacks(self, native: bool = False) -> None: ...

    def stop(self) -> None:
        """Make `views` end."""


@runtime_checkable
class Seekable(Protocol):
    playing: bool

    def seek(self, moment: float) -> None: ...

    def play(self, playing: bool) -> None: ...
