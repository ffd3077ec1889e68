"""What another set of a rank's loader workers would take."""

import time
from collections.abc import Sequence

from gputop_dist.probes.linux import procfs

_SHORTEST_REST = 2.0
_REST_FOR_EACH_SECOND = 500


class LoaderCost:
    """Their RSS counts what they share with their rank, so only their private pages tell."""

    def __init__(self) -> None:
        self._private: dict[int, int] = {}
        """By pid, the longest unread first."""
        self._due_at = 0.0

    def estimate(self, workers: Sequence[int]) -> int | None:
        """The kernel walks all of a worker's pages for this, so it reads one now and then."""
        self._private = {pid: size for pid, size in self._private.items() if pid in workers}
        began = time.monotonic()
        if workers and began >= self._due_at:
            pid = [*(pid for pid in workers if pid not in self._private), *self._private][0]
            size = procfs.read_table(f"/proc/{pid}/smaps_rollup").get("Private_Dirty", "0")
            self._private.pop(pid, None)
            self._private[pid] = 1024 * int(size.split()[0])
            took = time.monotonic() - began
            self._due_at = began + max(_SHORTEST_REST, _REST_FOR_EACH_SECOND * took)
        sizes = [size for size in self._private.values() if size]
        return len(workers) * sum(sizes) // len(sizes) if sizes else None
