"""The one call that stands for a rank in a table."""

from msgspec import Struct

from gputop_dist.model.call_log import CallLog
from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import UNNAMED_OP, Collective
from gputop_dist.model.units import RankNumber, Time
from gputop_dist.model.wait import Wait


class RankCall(Struct, frozen=True, gc=False):
    """A rank's oldest pending call, else its latest."""

    op: str | None
    group: str | None
    seq: int | None
    peer: RankNumber | None
    pending: bool
    since: Time | None
    site: Frame | None
    site_inferred: bool = False
    last_issued: int | None = None
    entry: Collective | None = None


def call_of(
    calls: CallLog, wait: Wait | None, location: Frame | None, still_since: float | None
) -> RankCall | None:
    """`still_since` is None if it is not dated."""
    if wait is not None:
        entry, pending = wait.entry, True
        if entry is None:
            return _unrecorded(calls, wait)
    elif calls.history:
        pending = bool(calls.pending)
        entry = calls.pending[0] if pending else calls.history[-1]
    else:
        return _counted(calls, still_since)
    group = calls.group_of(entry.operation)
    return recorded_call(entry, pending, location, calls.issued.get(group) if group else None)


def recorded_call(
    entry: Collective, pending: bool, location: Frame | None, last_issued: int | None
) -> RankCall:
    operation, site = entry.operation, entry.operation.site
    # On a GPU, backward's collectives come from a thread with no frames of the user's.
    inferred = location if pending and site is None else None
    return RankCall(
        operation.op,
        operation.group,
        None if operation.traits.is_p2p else entry.seq,
        operation.peer,
        pending,
        entry.created,
        site or inferred,
        inferred is not None,
        last_issued,
        entry,
    )


def _unrecorded(calls: CallLog, wait: Wait) -> RankCall:
    peer = wait.transfers[0].peer if wait.transfers else None
    op = None if wait.op == UNNAMED_OP else wait.op
    group = wait.group.name if wait.group else None
    inferred = wait.site_inferred and wait.site is not None
    issued = calls.issued.get(wait.group, wait.seq) if wait.group else wait.seq
    return RankCall(op, group, wait.seq, peer, True, wait.since, wait.site, inferred, issued)


def _counted(calls: CallLog, since: float | None) -> RankCall | None:
    group = max(calls.issued, key=calls.issued.__getitem__, default=None)
    if group is None or not calls.issued[group]:
        return None
    issued, pending = calls.issued[group], calls.groups[group].is_busy
    return RankCall(None, group.name, issued, None, pending, since, None, last_issued=issued)
