"""Rebuilds snapshots from an encoder's messages, which are not trusted."""

import zlib
from collections.abc import Sequence
from sys import intern

import msgspec
from msgspec.structs import replace

from gputop_dist.model.collectives import Collective
from gputop_dist.model.exterior import Exterior
from gputop_dist.model.hardware import Allocator, Cores, GpuUse, Host
from gputop_dist.model.history import recent
from gputop_dist.model.profile import Progress
from gputop_dist.model.snapshot import Effort, Exit, Group, Job, RankSample, Snapshot
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.sources.damage import DAMAGE, LARGEST_MESSAGE, BadMessage
from gputop_dist.sources.recording.format import schema
from gputop_dist.sources.recording.format.calls import (
    received_entries,
    received_groups,
    with_counts,
)
from gputop_dist.sources.recording.format.profiles import received_profile
from gputop_dist.sources.recording.format.tables import IncomingTables, mirror, mirroring, retaken
from gputop_dist.sources.recording.format.times import microseconds, seconds_of
from gputop_dist.sources.recording.format.upgrade import upgraded

_MESSAGES = msgspec.msgpack.Decoder(schema.Message)
_allocator, _effort = mirroring(Allocator), mirroring(Effort)
_progress = mirroring(Progress)


class Decoder:
    def __init__(self) -> None:
        self._tables = IncomingTables()
        self._decompressor = zlib.decompressobj()
        self._previous: Snapshot | None = None
        self._ranks: dict[int, RankSample] = {}

    def decode(self, data: bytes) -> Snapshot:
        try:
            packed = self._decompressor.decompress(data, LARGEST_MESSAGE)
            if self._decompressor.unconsumed_tail:
                raise ValueError("an absurdly large message")
            return self._snapshot(upgraded(_MESSAGES.decode(packed)))
        except DAMAGE as error:
            raise BadMessage(str(error)) from None

    def _snapshot(self, message: schema.Message) -> Snapshot:
        self._tables.extend(message)
        previous = self._previous
        if message.job is not None:
            job = self._job(message.job)
        elif previous is not None:
            job = previous.job
        else:
            raise ValueError("no job")
        unavailable = previous.unavailable if previous else ()
        if message.unavailable is not None:
            unavailable = tuple(mirror(gap, Unavailable) for gap in message.unavailable)
        now = microseconds(message.time)
        self._ranks = {rank.rank: self._rank(rank, now) for rank in message.ranks}
        hosts = tuple(mirror(host, Host) for host in message.hosts)
        time, ranks = message.time, tuple(self._ranks.values())
        snapshot = Snapshot(time, job, ranks, hosts, unavailable, is_thinned=message.is_thinned)
        self._previous = snapshot
        return snapshot

    def _job(self, job: schema.Job) -> Job:
        stack = self._tables.stack(job.launcher_stack) if job.launcher_stack else None
        return replace(mirror(replace(job, launcher_stack=None), Job), launcher_stack=stack)

    def _rank(self, rank: schema.Rank, now: int) -> RankSample:
        if rank.standing is None:
            before = self._ranks[rank.rank]
        else:
            before = self._with_standing(rank.rank, rank.standing)
        if rank.settings is not None:
            before = replace(before, settings=rank.settings)
        stacks, effort = before.stacks, rank.effort
        if rank.stacks is not None:
            stacks = tuple(map(self._tables.stack, rank.stacks))
        elif rank.retaken_at is not None:
            stacks = retaken(stacks, seconds_of(now + rank.retaken_at))
        profile = None if rank.lacks_profile else before.profile
        progress = None if rank.lacks_progress else before.progress
        return replace(
            before,
            seen_at=seconds_of(now + rank.seen_at),
            still_since=seconds_of(now + rank.still_since),
            looks=rank.looks,
            cpu_percent=rank.cpu_percent,
            memory=rank.memory,
            workers_memory=rank.workers_memory,
            file_memory=rank.file_memory,
            workers_file_memory=rank.workers_file_memory,
            effort=effort
            and (mirror(effort, Effort) if effort.others or effort.children else _effort(effort)),
            groups=self._groups(rank, before.groups),
            history=self._history(rank, () if rank.restart else before.history, now),
            stacks=stacks,
            backward_passes=rank.backward_passes,
            ran_model_at=rank.ran_model_at,
            exterior=mirror(rank.exterior, Exterior) if rank.exterior else None,
            allocators=before.allocators
            if rank.allocators is None
            else tuple(map(_allocator, rank.allocators)),
            profile=received_profile(rank.profile, self._tables, now) if rank.profile else profile,
            progress=_progress(rank.progress) if rank.progress else progress,
        )

    def _with_standing(self, rank: int, standing: schema.Standing) -> RankSample:
        before = self._ranks.get(rank) or RankSample(rank, "", 0.0)
        if before.pid != standing.pid:
            before = replace(before, profile=None, progress=None)
        fields = msgspec.structs.asdict(standing) | {
            "process_state": intern(standing.process_state),
            "sight": intern(standing.sight),
            "gpus": tuple(mirror(use, GpuUse) for use in standing.gpus),
            "cores": mirror(standing.cores, Cores) if standing.cores else None,
            "exit": mirror(standing.exit, Exit) if standing.exit else None,
        }
        return replace(before, **fields)

    def _groups(self, rank: schema.Rank, before: Sequence[Group]) -> Sequence[Group]:
        if rank.groups is not None:
            before = received_groups(rank.groups, self._tables)
        return with_counts(before, rank.counters, rank.queues)

    def _history(
        self, rank: schema.Rank, before: Sequence[Collective], now: int
    ) -> Sequence[Collective]:
        if not rank.entries and not rank.dropped:
            return before
        entries = {entry.id: entry for entry in before}
        for id_ in rank.dropped:
            entries.pop(id_, None)
        for entry in received_entries(rank.entries, self._tables.operations, now):
            entries[entry.id] = entry
        return recent(entries.values(), rank.depth)
