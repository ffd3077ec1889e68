"""Shows how far a long reading of files has come."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gputop_dist.report.spans import clean

_QUIET_SECONDS = 0.3


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """The bar appears only on a terminal, and only once the reading has taken a while."""
    if not os.isatty(2):
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("Reading {task.description}", markup=False)
    columns = (
        name,
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task, due = bar.add_task("", total=None), time.monotonic() + _QUIET_SECONDS

    def show(file: str, share: float | None) -> None:
        if time.monotonic() > due:
            bar.start()
            total = None if share is None else 1.0
            bar.update(task, description=clean(Path(file).name), total=total, completed=share)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
