"""Who scrapes the metrics, and when each is next due.

Each has its own rhythm: Prometheus often runs as a pair, and people look with curl in between.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator

_MOST_CLIENTS, _SCRAPES_KEPT = 32, 5
_LATENESS_SECONDS = 1.0


class Scrapers:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._scrapes: dict[Hashable, list[float]] = {}
        """When each client's latest answered requests began. The last to come is last."""
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def serving(self, client: Hashable) -> Iterator[None]:
        """A scrape counts once its answer is sent, and has what was there as it began."""
        began = self._clock()
        yield
        with self._changed:
            self._scrapes[client] = sorted([*self._scrapes.pop(client, ()), began])[-_SCRAPES_KEPT:]
            if len(self._scrapes) > _MOST_CLIENTS:
                del self._scrapes[next(iter(self._scrapes))]
            self._changed.notify_all()

    def seconds_until_all_have_seen(self, moment: float) -> float:
        """At most: one that is overdue is taken to have left."""
        with self._changed:
            owed = [times for times in self._scrapes.values() if times[-1] < moment and times[1:]]
        now = self._clock()
        return max([now, *map(_overdue_at, owed)]) - now

    def wait_until_all_have_seen(self, moment: float, longest: float) -> None:
        give_up_at = self._clock() + longest
        with self._changed:
            while seconds := self.seconds_until_all_have_seen(moment):
                if not self._changed.wait(min(seconds, give_up_at - self._clock())):
                    return


def _overdue_at(times: list[float]) -> float:
    # The longest gap, as a retry makes a short one.
    interval = max(later - earlier for earlier, later in itertools.pairwise(times))
    return times[-1] + 1.5 * interval + _LATENESS_SECONDS
