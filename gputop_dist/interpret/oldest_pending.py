"""A rank's oldest unfinished collective, whichever thread made it and whatever else goes on."""

from gputop_dist.interpret.operations import traits_of
from gputop_dist.model.call_log import CallLog, GroupId
from gputop_dist.model.collectives import UNNAMED_OP
from gputop_dist.model.wait import Certainty, Wait


class OldestPending:
    __slots__ = ("_busy_since",)

    def __init__(self) -> None:
        self._busy_since: dict[tuple[GroupId, int], float] = {}

    def of(self, log: CallLog, now: float) -> Wait | None:
        """A send or recv may rightly be posted long before its time, and does not count."""
        # A backend that runs on the CPU still knows of a call whose entry has left the ring.
        self._busy_since = {
            call: self._busy_since.get(call, now)
            for call in log.issued.items()
            if log.groups[call[0]].is_busy and not call[0].on_stream
        }
        entry = next((e for e in log.pending if e.operation.traits.is_numbered), None)
        counted = min(self._busy_since.items(), key=lambda item: item[1], default=None)
        if counted and (entry is None or counted[1] < entry.created):
            (busy, seq), since = counted
            traits, description = traits_of(busy.backend, UNNAMED_OP), log.groups[busy].description
            return Wait(UNNAMED_OP, traits, since, Certainty.DOUBTFUL, None, busy, description, seq)
        if entry is None or (group := log.group_of(entry.operation)) is None:
            return None
        operation = entry.operation
        return Wait(
            operation.op, operation.traits, entry.created, Certainty.DOUBTFUL, operation.site,
            group, log.groups[group].description, entry.seq, entry,
        )  # fmt: skip
