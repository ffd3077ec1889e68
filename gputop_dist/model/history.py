"""Which of a rank's entries are worth keeping."""

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from gputop_dist.model.collectives import HISTORY_DEPTH, Collective, Operation

_BATCHES = "batches"


def _lane(operation: Operation) -> int | str | None:
    """Calls in one lane of a group finish in order. The end of a batch speaks for its calls."""
    traits = operation.traits
    return _BATCHES if traits.closes_batch and not traits.is_numbered else operation.peer


@lru_cache(maxsize=1024)
def numbered(operation: Operation) -> Operation:
    return replace(operation, traits=replace(operation.traits, is_numbered=True))


def unretired(entries: Iterable[Collective]) -> list[Collective]:
    return list(itertools.filterfalse(attrgetter("retired"), entries))


def _number_batches(ordered: list[Collective]) -> None:
    """`coalesced` closes collectives as well as transfers (endCoalescing, ProcessGroupNCCL.cpp)."""
    for at, entry in enumerate(ordered):
        traits = entry.operation.traits
        if traits.closes_batch and not traits.is_numbered:
            before = ordered[at - 1] if at and ordered[at - 1].id == entry.id - 1 else None
            if not (before.operation.traits.is_p2p if before else entry.p2p_seq):
                ordered[at] = replace(entry, operation=numbered(entry.operation))


def recent(entries: Iterable[Collective], depth: int) -> tuple[Collective, ...]:
    """The newest `depth` entries in order of issue, and older ones that may still be pending."""
    ordered = sorted(entries, key=attrgetter("id"))
    ordered.sort(key=attrgetter("created"))  # Two stable sorts cost less than one by a pair.
    _number_batches(ordered)
    older = unretired(ordered[:-depth])
    if older:
        finished = {
            (entry.operation.group, _lane(entry.operation)): entry.id
            for entry in ordered
            if entry.retired
        }
        older = [
            entry
            for entry in older
            if all(
                entry.id > finished.get((entry.operation.group, lane), -1)
                for lane in (_lane(entry.operation), _BATCHES)
            )
        ]
    # The oldest pending entry is the stuck one, however far the CPU has run ahead of it.
    return (*older[:HISTORY_DEPTH], *ordered[-depth:])


def thinned(entries: Sequence[Collective], history: Sequence[Collective]) -> list[Collective]:
    """A group's collectives finish in order, so three of its history say how far it has come.

    They are the newest that has finished, the one after it, and the newest of all. Sends and recvs
    finish in any order, so those among `entries` stay.
    """
    edges: dict[str, list[Collective]] = {}
    for entry in history:
        if entry.operation.traits.is_numbered:
            before = [] if entry.retired else edges.get(entry.operation.group, [])
            edges[entry.operation.group] = [*before[:2], entry]
    transfers = (entry for entry in entries if not entry.operation.traits.is_numbered)
    return [*transfers, *itertools.chain(*edges.values())]
