"""Rebuilds snapshots from an encoder's messages, which are not trusted."""

import zlib
from collections.abc import Callable
from sys import intern

import msgspec
from msgspec.structs import replace

from gputop_dist.model.collectives import Collective
from gputop_dist.model.hardware import Allocator, Gpu, GpuUse, Host
from gputop_dist.model.history import recent
from gputop_dist.model.profile import Progress
from gputop_dist.model.snapshot import Effort, Exit, Group, Job, RankSample, Snapshot
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.sources.wire import schema
from gputop_dist.sources.wire.calls import received_entries, received_groups, with_counts
from gputop_dist.sources.wire.profiles import received_profile
from gputop_dist.sources.wire.tables import IncomingTables, Pool, mirror, mirroring, retaken
from gputop_dist.sources.wire.times import microseconds, seconds_of

LARGEST_MESSAGE = 128 << 20
_MESSAGES = msgspec.msgpack.Decoder(schema.Message)
_allocator, _effort = mirroring(Allocator), mirroring(Effort)
_gpu, _progress = mirroring(Gpu), mirroring(Progress)


class BadMessage(Exception):
    """The stream is damaged from here on."""


class Decoder:
    def __init__(self, pool: Pool, offset: float = 0.0, host: str | None = None) -> None:
        """`offset` is added to every time, and `host` replaces the sender's own name."""
        self._tables = IncomingTables(pool)
        self._pool = pool
        self._offset = offset
        self._host = host
        self._decompressor = zlib.decompressobj()
        self._previous: Snapshot | None = None
        self._ranks: dict[int, RankSample] = {}

    def decode(
        self, data: bytes, revise: Callable[[schema.Message], schema.Message] = lambda same: same
    ) -> Snapshot:
        try:
            packed = self._decompressor.decompress(data, LARGEST_MESSAGE)
            if self._decompressor.unconsumed_tail:
                raise ValueError("an absurdly large message")
            return self.snapshot_in(revise(_MESSAGES.decode(packed)))
        except (zlib.error, msgspec.DecodeError, ValueError, LookupError, RecursionError) as error:
            raise BadMessage(str(error)) from None

    def snapshot_in(self, message: schema.Message) -> Snapshot:
        self._tables.extend(message)
        previous, offset = self._previous, self._offset
        if message.job is not None:
            job = self._job(message.job)
        elif previous is not None:
            job = previous.job
        else:
            raise ValueError("no job")
        unavailable = previous.unavailable if previous else ()
        if message.unavailable is not None:
            unavailable = tuple(mirror(gap, Unavailable) for gap in message.unavailable)
        now = microseconds(message.time) + microseconds(offset)
        self._ranks = {rank.rank: self._rank(rank, now) for rank in message.ranks}
        hosts = tuple(map(self._host_of, message.hosts))
        time, ranks = message.time + offset, tuple(self._ranks.values())
        snapshot = Snapshot(time, job, ranks, hosts, unavailable, is_thinned=message.is_thinned)
        self._previous = snapshot
        return snapshot

    def _host_of(self, sent: schema.Host) -> Host:
        offset, host = self._offset, mirror(replace(sent, gpus=()), Host)
        return replace(
            host,
            name=self._host or host.name,
            seen_at=host.seen_at + offset,
            gpus=tuple(map(_gpu, sent.gpus)),
            gpus_seen_at=host.gpus_seen_at and host.gpus_seen_at + offset,
            oom_kills=tuple(replace(kill, time=kill.time + offset) for kill in host.oom_kills),
        )

    def _job(self, job: schema.Job) -> Job:
        stack = job.launcher_stack
        return replace(
            mirror(replace(job, launcher_stack=None), Job),
            started_at=job.started_at and job.started_at + self._offset,
            launcher_stack=self._tables.stack(stack, self._offset) if stack else None,
        )

    def _rank(self, rank: schema.Rank, now: int) -> RankSample:
        if rank.standing is None:
            before = self._ranks[rank.rank]
        else:
            before = self._with_standing(rank.rank, rank.standing)
        if rank.settings is not None:
            before = replace(before, settings=self._pool.shared(rank.settings))
        stacks, effort = before.stacks, rank.effort
        if rank.stacks is not None:
            stacks = tuple([self._tables.stack(stack, self._offset) for stack in rank.stacks])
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
            effort=effort and (mirror(effort, Effort) if effort.others else _effort(effort)),
            groups=self._groups(rank, before.groups),
            history=self._history(rank, () if rank.restart else before.history, now),
            stacks=stacks,
            backward_passes=rank.backward_passes,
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
        exit = mirror(standing.exit, Exit) if standing.exit else None
        fields = msgspec.structs.asdict(standing) | {
            "host": self._host or standing.host,
            "process_state": intern(standing.process_state),
            "sight": intern(standing.sight),
            "gpus": tuple(mirror(use, GpuUse) for use in standing.gpus),
            "exit": exit and replace(exit, time=exit.time + self._offset),
            "traced_since": standing.traced_since and standing.traced_since + self._offset,
        }
        return replace(before, **fields)

    def _groups(self, rank: schema.Rank, before: tuple[Group, ...]) -> tuple[Group, ...]:
        if rank.groups is not None:
            before = received_groups(rank.groups, self._tables)
        return with_counts(before, rank.counters, rank.queues)

    def _history(
        self, rank: schema.Rank, before: tuple[Collective, ...], now: int
    ) -> tuple[Collective, ...]:
        if not rank.entries and not rank.dropped:
            return before
        entries = {entry.id: entry for entry in before}
        for id_ in rank.dropped:
            entries.pop(id_, None)
        for entry in received_entries(rank.entries, self._tables.operations, now):
            entries[entry.id] = entry
        return recent(entries.values(), rank.depth)
