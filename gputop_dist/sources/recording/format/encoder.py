"""Turns a series of snapshots into compressed messages that hold only what changed."""

import zlib

import msgspec
from msgspec.structs import replace

from gputop_dist.model.collectives import HISTORY_DEPTH, Collective
from gputop_dist.model.encoding import encoded
from gputop_dist.model.hardware import Allocator
from gputop_dist.model.history import recent, thinned
from gputop_dist.model.profile import Profile, Progress
from gputop_dist.model.settings import Settings
from gputop_dist.model.snapshot import Job, RankSample, Snapshot
from gputop_dist.model.stacks import Stack
from gputop_dist.sources.recording.format import schema
from gputop_dist.sources.recording.format.calls import (
    sent_counters,
    sent_entries,
    sent_groups,
    sent_queues,
)
from gputop_dist.sources.recording.format.profiles import sent_profile
from gputop_dist.sources.recording.format.tables import OutgoingTables, mirror, retaken
from gputop_dist.sources.recording.format.times import microseconds

# While all is well, a rank's newest entries are enough.
_BRIEF_DEPTH = 24


class _Sent:
    __slots__ = (
        *("allocators", "depth", "entries", "groups", "history", "settings", "stacks"),
        *("profile", "progress", "standing"),
    )

    def __init__(self) -> None:
        self.standing: schema.Standing | None = None
        self.groups: tuple[schema.Group, ...] | None = None
        self.entries: dict[int, Collective] = {}
        self.history: object = None
        self.depth = 0
        self.stacks: tuple[Stack, ...] = ()
        self.settings: Settings = ()
        self.allocators: tuple[Allocator, ...] = ()
        self.profile: Profile | None = None
        self.progress: Progress | None = None


class Encoder:
    """Its first message stands alone. Each later one needs all before it."""

    def __init__(self) -> None:
        self._tables = OutgoingTables()
        self._compressor = zlib.compressobj(6)
        self._sent: dict[int, _Sent] = {}
        self._previous: Snapshot | None = None

    def encode(self, snapshot: Snapshot, is_whole: bool = True) -> bytes:
        """Unless `is_whole`, a living rank's older entries are written only if they are pending."""
        message = encoded(msgspec.msgpack.encode, self._message(snapshot, is_whole))
        # What a reader would refuse has to raise here, while something can be done about it.
        msgspec.msgpack.decode(message, type=schema.Message)
        return self._compressor.compress(message) + self._compressor.flush(zlib.Z_SYNC_FLUSH)

    def _message(self, snapshot: Snapshot, is_whole: bool) -> schema.Message:
        tables, previous = self._tables, self._previous
        tables.begin_message()
        self._sent = {s.rank: self._sent.get(s.rank) or _Sent() for s in snapshot.ranks}
        now = microseconds(snapshot.time)
        ranks = [self._rank(s, is_whole, snapshot.is_thinned, now) for s in snapshot.ranks]
        job = None if previous and previous.job == snapshot.job else self._job(snapshot.job)
        unavailable = None
        if previous is None or previous.unavailable != snapshot.unavailable:
            unavailable = tuple(mirror(gap, schema.Unavailable) for gap in snapshot.unavailable)
        hosts = tuple(mirror(host, schema.Host) for host in snapshot.hosts)
        self._previous = snapshot
        return schema.Message(
            tables.new_frames, tables.new_paths, tables.new_operations, tables.new_members,
            snapshot.time, job, hosts, unavailable, ranks, tables.new_spots, snapshot.is_thinned,
        )  # fmt: skip

    def _job(self, job: Job) -> schema.Job:
        stack = self._tables.stack(job.launcher_stack) if job.launcher_stack else None
        plain = mirror(replace(job, launcher_stack=None), schema.Job)
        return replace(plain, launcher_stack=stack)

    def _rank(self, sample: RankSample, is_whole: bool, is_thinned: bool, now: int) -> schema.Rank:
        sent, tables = self._sent[sample.rank], self._tables
        standing = mirror(sample, schema.Standing)
        groups = sent_groups(sample.groups, tables)
        stacks, retaken_at = self._stacks(sample.stacks, sent, now)
        depth = HISTORY_DEPTH if is_whole or sample.exit else _BRIEF_DEPTH
        restart, dropped, entries = self._history(sample, sent, depth, is_thinned)
        if sent.standing and sent.standing.pid != sample.pid:
            sent.profile = sent.progress = None  # A reader forgets them too.
        profile = None if sample.profile is sent.profile else sample.profile
        progress = None if sample.progress == sent.progress else sample.progress
        message = schema.Rank(
            sample.rank,
            microseconds(sample.seen_at) - now,
            microseconds(sample.still_since) - now,
            sample.looks,
            sample.cpu_percent,
            sample.memory,
            sample.workers_memory,
            mirror(sample.effort, schema.Effort) if sample.effort else None,
            None if standing == sent.standing else standing,
            None if groups == sent.groups else groups,
            sent_counters(sample.groups),
            restart,
            dropped,
            sent_entries(entries, tables, now),
            HISTORY_DEPTH,
            stacks,
            retaken_at,
            sample.backward_passes,
            None if sample.settings == sent.settings else sample.settings,
            sent_queues(sample.groups),
            None
            if sample.allocators == sent.allocators
            else tuple(mirror(found, schema.Allocator) for found in sample.allocators),
            sent_profile(profile, tables, now) if profile else None,
            mirror(progress, schema.Progress) if progress else None,
            sample.profile is None,
            sample.progress is None,
            sample.file_memory,
            sample.workers_file_memory,
            sample.ran_model_at,
            mirror(sample.exterior, schema.Exterior) if sample.exterior else None,
        )
        sent.allocators, sent.profile, sent.progress = (
            sample.allocators,
            sample.profile,
            sample.progress,
        )
        sent.standing, sent.groups, sent.settings = standing, groups, sample.settings
        return message

    def _stacks(
        self, stacks: tuple[Stack, ...], sent: _Sent, now: int
    ) -> tuple[tuple[schema.Stack, ...] | None, int | None]:
        if stacks == sent.stacks:
            return None, None
        before, sent.stacks = sent.stacks, stacks
        if before and stacks and stacks == retaken(before, stacks[0].taken_at):
            return None, microseconds(stacks[0].taken_at) - now
        return tuple(map(self._tables.stack, stacks)), None

    def _history(
        self, sample: RankSample, sent: _Sent, depth: int, is_thinned: bool
    ) -> tuple[bool, tuple[int, ...], list[Collective]]:
        if sample.history is sent.history and depth == sent.depth:
            return False, (), []
        current = {entry.id: entry for entry in sample.history}
        oldest = sample.history[0].created if sample.history else 0.0
        # Entries vanish from the middle of a history, or change, only when a rank starts over.
        restart = any(
            current[id_].created != entry.created if id_ in current else not sample.history
            for id_, entry in sent.entries.items()
        ) or (sent.standing is not None and sent.standing.pid != sample.pid)
        if restart:
            sent.entries = {}
        dropped = tuple(
            id_
            for id_, entry in sent.entries.items()
            if id_ not in current and (not entry.retired or entry.created > oldest)
        )
        newest = recent(sample.history, depth)
        wanted = {e.id for e in (thinned(newest, sample.history) if is_thinned else newest)}
        changed = [
            entry
            for entry in sample.history
            if (entry.id in wanted or entry.id in sent.entries)
            and sent.entries.get(entry.id) != entry
        ]
        sent.entries = {id_: entry for id_, entry in sent.entries.items() if id_ in current}
        sent.entries.update((entry.id, entry) for entry in changed)
        sent.history, sent.depth = sample.history, depth
        return restart, dropped, changed
