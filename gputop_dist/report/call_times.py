"""When each recorded call of some ranks began and ended, as far as their entries tell."""

import math
from collections.abc import Iterable, Mapping

from msgspec import Struct

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.collectives import Collective, Operation

# More entries than this would hold up a key.
_MOST_ENTRIES, _MOST_A_RANK = 2048, 256


class CallTime(Struct, frozen=True, gc=False):
    operation: Operation
    begin: float
    end: float
    is_pending: bool
    is_timed: bool
    follows_a_gap: bool
    """Calls before it were made too fast to be read, or were not kept."""

    @property
    def ran_ahead(self) -> bool:
        return self.operation.traits.on_stream and not self.is_timed


def up_to_the_wait(status: RankStatus, beyond: int) -> tuple[Collective, ...]:
    """Its history, with only so many after the first pending call: a GPU's CPU runs far ahead."""
    history, pending = status.calls.history, {entry.id for entry in status.pending}
    stuck = next((at for at, entry in enumerate(history) if entry.id in pending), len(history))
    return history[: stuck + 1 + beyond]


def call_times(statuses: Mapping[int, RankStatus], beyond: int) -> dict[int, list[CallTime]]:
    depth = min(_MOST_A_RANK, _MOST_ENTRIES // max(1, len(statuses)))
    entries = {rank: up_to_the_wait(status, beyond)[-depth:] for rank, status in statuses.items()}
    meetings: dict[object, dict[int, Collective]] = {}
    for rank, own in entries.items():
        for entry in own:
            group = statuses[rank].calls.group_of(entry.operation)
            is_shared = group and entry.operation.traits.is_numbered
            key = (group, entry.seq) if is_shared else (rank, entry.id)
            meetings.setdefault(key, {})[rank] = entry
    spans = _spans(meetings.values())
    found: dict[int, list[CallTime]] = {}
    for rank, own in entries.items():
        ids, pending = {entry.id for entry in own}, {entry.id for entry in statuses[rank].pending}
        calls = []
        for at, entry in enumerate(own):
            begin, end = spans.get((rank, entry.id), (entry.created, entry.created))
            is_pending, is_timed = entry.id in pending, entry.duration is not None
            end, gap = math.inf if is_pending else end, at > 0 and entry.id - 1 not in ids
            calls.append(CallTime(entry.operation, begin, end, is_pending, is_timed, gap))
        found[rank] = sorted(calls, key=lambda call: call.begin)
    return found


def _spans(meetings: Iterable[dict[int, Collective]]) -> dict[tuple[int, int], tuple[float, float]]:
    """By rank and id. A call ends once its last member has made it, or its kernels have run."""
    spans: dict[tuple[int, int], tuple[float, float]] = {}
    free: dict[tuple[int, str], float] = {}
    for members in sorted(meetings, key=lambda m: max(entry.created for entry in m.values())):
        if any(entry.duration is None for entry in members.values()):
            end = max(entry.created for entry in members.values())
            spans |= {(rank, entry.id): (entry.created, end) for rank, entry in members.items()}
            continue
        # torch notes a kernel's length exactly, and its end only when the watchdog next looks.
        end = max(
            max(entry.created, free.get((rank, entry.operation.group), 0.0)) + (entry.duration or 0)
            for rank, entry in members.items()
        )
        for rank, entry in members.items():
            spans[rank, entry.id] = end - (entry.duration or 0), end
            free[rank, entry.operation.group] = end
    return spans
