"""A rank's oldest unfinished collective, whichever thread made it and whatever else goes on."""

from gputop_dist.interpret.operations import traits_of
from gputop_dist.model.call_log import CallLog, GroupId
from gputop_dist.model.collectives import UNNAMED_OP
from gputop_dist.model.wait import Certainty, Wait

_DOUBTFUL = Certainty.DOUBTFUL


class OldestPending:
    __slots__ = ("_busy_since", "_log", "_wait")

    def __init__(self) -> None:
        self._busy_since: tuple[tuple[tuple[GroupId, int], float], ...] = ()
        self._log: CallLog | None = None
        self._wait: Wait | None = None

    def of(self, log: CallLog, now: float) -> Wait | None:
        if log is not self._log:
            # A backend that runs on the CPU still knows of a call whose entry has left the ring.
            before, self._busy_since = self._busy_since, ()
            for call in log.issued.items():
                if not call[0].on_stream and log.groups[call[0]].is_busy:
                    self._busy_since += ((call, dict(before).get(call, now)),)
            self._log, self._wait = log, self._oldest_in(log)
        return self._wait

    def _oldest_in(self, log: CallLog) -> Wait | None:
        if self._busy_since:
            entry = log.first_pending_collective()
            (busy, seq), since = min(self._busy_since, key=lambda item: item[1])
            if entry is None or since < entry.created:
                traits, about = traits_of(busy.backend, UNNAMED_OP), log.groups[busy].description
                return Wait(UNNAMED_OP, traits, since, _DOUBTFUL, None, busy, about, seq)
        return oldest_recorded(log)


def oldest_recorded(log: CallLog) -> Wait | None:
    entry = log.first_pending_collective()
    if entry is None or (group := log.group_of(entry.operation)) is None:
        return None
    operation = entry.operation
    return Wait(
        operation.op, operation.traits, entry.created, _DOUBTFUL, operation.site,
        group, log.groups[group].description, entry.seq, entry,
    )  # fmt: skip
