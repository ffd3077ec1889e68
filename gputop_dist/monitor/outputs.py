"""The one way in which views leave the monitor: to the screen, a printer, a file or a command."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.view import View


class Farewell(NamedTuple):
    """For an output that has something left to wait for as we exit."""

    say: Callable[[str], None]
    is_hurried: Callable[[], bool]


class Output:
    wants_provisional = False
    """It also gets the first views that are held back while an old hang is confirmed."""
    is_done = False
    """It has had all that it wants, and the watching ends."""
    problem: Unavailable | None = None
    """Why it cannot do its job. The outputs after it see this in their views."""

    def observe(self, view: View) -> None:
        """On the monitor's thread, so what may be slow belongs on a thread of its own."""
        raise NotImplementedError

    def close(self) -> None:
        pass


def broadcast(views: Iterable[View], outputs: Sequence[Output]) -> None:
    """Until the views end, or an output is done."""
    for view in views:
        for output in outputs:
            if output.wants_provisional or not view.is_provisional:
                output.observe(view)
            if output.problem:
                unavailable = (output.problem, *view.snapshot.unavailable)
                view = replace(view, snapshot=replace(view.snapshot, unavailable=unavailable))
        if any(output.is_done for output in outputs):
            return
