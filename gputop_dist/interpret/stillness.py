"""Since when a rank's collectives have stood still."""

from typing import NamedTuple

from msgspec import Struct

from gputop_dist.model.collectives import Collective
from gputop_dist.model.history import unretired
from gputop_dist.model.snapshot import Group


class Still(NamedTuple):
    since: float
    dated: bool
    looks: int


class Stillness(Struct, gc=False):
    _progress: object = None
    _still: Still = Still(0.0, False, 0)
    _looked_at: float = 0.0

    def after_look(
        self, groups: tuple[Group, ...], history: tuple[Collective, ...], now: float
    ) -> Still:
        open_ids = tuple(entry.id for entry in unretired(history))
        progress = groups, history[-1].id if history else None, open_ids
        if progress == self._progress:
            self._still = Still(self._still.since, self._still.dated, self._still.looks + 1)
        else:
            self._still = self._moved(groups, history, now)
        self._progress, self._looked_at = progress, now
        return self._still

    def _moved(
        self, groups: tuple[Group, ...], history: tuple[Collective, ...], now: float
    ) -> Still:
        stamp = max((entry.completed or entry.created for entry in history[-16:]), default=None)
        # gloo's sends and recvs have no timestamps, so one may have come after the last entry.
        if stamp is None or (history[-1].retired and any(group.p2p_count for group in groups)):
            return Still(now, self._still.looks > 0, 1)
        # Nor has the end of a gloo collective: if we saw it happen, it was since the last look.
        return Still(min(now, max(stamp, self._looked_at)), True, 1)
