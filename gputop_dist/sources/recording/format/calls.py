"""A rank's groups and recorder entries in a recording."""

from collections.abc import Iterable, Sequence
from sys import intern

from gputop_dist.model.collectives import Collective, Operation, Unfinished
from gputop_dist.model.snapshot import Group
from gputop_dist.sources.recording.format import schema
from gputop_dist.sources.recording.format.tables import (
    IncomingTables,
    OutgoingTables,
    mirror,
    mirroring,
)
from gputop_dist.sources.recording.format.times import microseconds, seconds_of

_unfinished = mirroring(Unfinished)


def sent_groups(groups: Iterable[Group], tables: OutgoingTables) -> tuple[schema.Group, ...]:
    return tuple(
        schema.Group(g.name, g.description, g.backend, g.size, tables.members(g.members), g.timeout)
        for g in groups
    )


def sent_counters(groups: Iterable[Group]) -> schema.Counters:
    return tuple((group.issued, group.p2p_count, group.in_flight) for group in groups)


def sent_queues(groups: Sequence[Group]) -> schema.Queues | None:
    if all(group.completed is None and group.oldest is None for group in groups):
        return None
    return tuple(
        (g.completed, mirror(g.oldest, schema.Unfinished) if g.oldest else None) for g in groups
    )


def received_groups(groups: Iterable[schema.Group], tables: IncomingTables) -> tuple[Group, ...]:
    """Without their counts."""
    return tuple(
        Group(
            intern(g.name), intern(g.description), intern(g.backend), g.size,
            None if g.members is None else tables.members[g.members], timeout=g.timeout,
        )
        for g in groups
    )  # fmt: skip


def with_counts(
    before: Sequence[Group], counters: schema.Counters, queues: schema.Queues | None
) -> Sequence[Group]:
    queues, groups = queues or ((None, None),) * len(before), []
    for g, (issued, p2p_count, in_flight), queue in zip(before, counters, queues, strict=True):
        completed, oldest = queue[0], _unfinished(queue[1]) if queue[1] else None
        groups.append(
            Group(
                g.name, g.description, g.backend, g.size, g.members,
                issued, p2p_count, in_flight, g.timeout, completed, oldest,
            )
        )  # fmt: skip
    return before if (found := tuple(groups)) == before else found


def sent_entries(
    entries: Iterable[Collective], tables: OutgoingTables, now: int
) -> tuple[schema.Entry, ...]:
    found = []
    id_, seq, p2p_seq, time = 0, 0, 0, now
    for entry in entries:
        created = microseconds(entry.created)
        found.append(
            schema.Entry(
                entry.id - id_,
                entry.seq - seq,
                entry.p2p_seq - p2p_seq,
                created - time,
                tables.operation(entry.operation),
                entry.retired,
                None if entry.completed is None else microseconds(entry.completed) - created,
                None if entry.duration is None else microseconds(entry.duration),
            )
        )
        id_, seq, p2p_seq, time = entry.id, entry.seq, entry.p2p_seq, created
    return tuple(found)


def received_entries(
    entries: Iterable[schema.Entry], operations: Sequence[Operation], now: int
) -> list[Collective]:
    found = []
    id_, seq, p2p_seq, time = 0, 0, 0, now
    for entry in entries:
        id_, seq, p2p_seq = id_ + entry.id, seq + entry.seq, p2p_seq + entry.p2p_seq
        time += entry.created
        found.append(
            Collective(
                id_,
                operations[entry.operation],
                seq,
                p2p_seq,
                seconds_of(time),
                entry.retired,
                None if entry.completed_after is None else (time + entry.completed_after) / 1e6,
                None if entry.duration is None else entry.duration / 1e6,
            )
        )
    return found
