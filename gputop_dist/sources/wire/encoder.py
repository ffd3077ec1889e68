"""Turns a series of snapshots into compressed messages that hold only what changed."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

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
from gputop_dist.sources.wire import schema
from gputop_dist.sources.wire.calls import sent_counters, sent_entries, sent_groups, sent_queues
from gputop_dist.sources.wire.profiles import SpotDetail, sent_profile
from gputop_dist.sources.wire.tables import OutgoingTables, mirror, retaken
from gputop_dist.sources.wire.times import microseconds


class Detail(NamedTuple):
    """How much of a rank to send. Pending entries are sent too, unless its snapshot is thinned."""

    newest: int = HISTORY_DEPTH
    """Of its history, how many entries to bring up to date."""
    kept: int = HISTORY_DEPTH
    """How many the other side keeps."""
    stacks: bool = True
    variables: bool = True
    spots: SpotDetail = "stacks"


class _Sent:
    __slots__ = (
        *("allocators", "detail", "entries", "groups", "history", "settings", "stacks"),
        *("profile", "progress", "standing"),
    )

    def __init__(self) -> None:
        self.standing: schema.Standing | None = None
        self.groups: tuple[schema.Group, ...] | None = None
        self.entries: dict[int, Collective] = {}
        self.history: object = None
        self.detail: Detail | None = None
        self.stacks: tuple[Stack, ...] = ()
        self.settings: Settings = ()
        self.allocators: tuple[Allocator, ...] = ()
        self.profile: Profile | None = None
        self.progress: Progress | None = None


def _without_variables(stack: Stack) -> Stack:
    threads = (replace(t, facts=t.facts and replace(t.facts, scopes=())) for t in stack.threads)
    return replace(stack, threads=tuple(threads))


class Encoder:
    """Its first message stands alone. Each later one needs all before it."""

    def __init__(self, checks: bool = False) -> None:
        """With `checks`, a message that a reader would refuse raises here."""
        self._checks = checks
        self._tables = OutgoingTables()
        self._compressor = zlib.compressobj(6)
        self._sent: dict[int, _Sent] = {}
        self._previous: Snapshot | None = None

    def encode(self, snapshot: Snapshot, detail: Callable[[RankSample], Detail]) -> bytes:
        message = encoded(msgspec.msgpack.encode, self.message_of(snapshot, detail))
        if self._checks:
            msgspec.msgpack.decode(message, type=schema.Message)
        return self._compressor.compress(message) + self._compressor.flush(zlib.Z_SYNC_FLUSH)

    def message_of(
        self, snapshot: Snapshot, detail: Callable[[RankSample], Detail]
    ) -> schema.Message:
        tables, previous = self._tables, self._previous
        tables.begin_message()
        self._sent = {s.rank: self._sent.get(s.rank) or _Sent() for s in snapshot.ranks}
        now = microseconds(snapshot.time)
        ranks = [self._rank(s, detail(s), snapshot.is_thinned, now) for s in snapshot.ranks]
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

    def _rank(self, sample: RankSample, detail: Detail, is_thinned: bool, now: int) -> schema.Rank:
        sent, tables = self._sent[sample.rank], self._tables
        standing = mirror(sample, schema.Standing)
        groups = sent_groups(sample.groups, tables)
        stacks, retaken_at = self._stacks(sample, sent, detail, now)
        restart, dropped, entries = self._history(sample, sent, detail, is_thinned)
        if sent.standing and sent.standing.pid != sample.pid:
            sent.profile = sent.progress = None  # The other side forgets them too.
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
            detail.kept,
            stacks,
            retaken_at,
            sample.backward_passes,
            None if sample.settings == sent.settings else sample.settings,
            sent_queues(sample.groups),
            None
            if sample.allocators == sent.allocators
            else tuple(mirror(found, schema.Allocator) for found in sample.allocators),
            sent_profile(profile, detail.spots, tables, now) if profile else None,
            mirror(progress, schema.Progress) if progress else None,
            sample.profile is None,
            sample.progress is None,
            sample.file_memory,
            sample.workers_file_memory,
        )
        sent.allocators, sent.profile, sent.progress = (
            sample.allocators,
            sample.profile,
            sample.progress,
        )
        sent.standing, sent.groups, sent.settings = standing, groups, sample.settings
        return message

    def _stacks(
        self, sample: RankSample, sent: _Sent, detail: Detail, now: int
    ) -> tuple[tuple[schema.Stack, ...] | None, int | None]:
        stacks = (
            sample.stacks if detail.variables else tuple(map(_without_variables, sample.stacks))
        )
        if not detail.stacks or stacks == sent.stacks:
            return None, None
        before, sent.stacks = sent.stacks, stacks
        if before and stacks and stacks == retaken(before, stacks[0].taken_at):
            return None, microseconds(stacks[0].taken_at) - now
        return tuple(map(self._tables.stack, stacks)), None

    def _history(
        self, sample: RankSample, sent: _Sent, detail: Detail, is_thinned: bool
    ) -> tuple[bool, tuple[int, ...], list[Collective]]:
        if sample.history is sent.history and detail == sent.detail:
            return False, (), []
        current = {entry.id: entry for entry in sample.history}
        oldest = sample.history[0].created if sample.history else 0.0
        # Entries vanish from the middle of a history, or change, only when a rank starts over.
        restart = any(
            current[id_].created != entry.created if id_ in current else not sample.history
            for id_, entry in sent.entries.items()
        ) or (sent.standing is not None and sent.standing.pid != sample.pid)
        if restart or (sent.detail and detail.kept > sent.detail.kept):
            restart, sent.entries = True, {}
        dropped = tuple(
            id_
            for id_, entry in sent.entries.items()
            if id_ not in current and (not entry.retired or entry.created > oldest)
        )
        newest = recent(sample.history, detail.newest)
        wanted = {e.id for e in (thinned(newest, sample.history) if is_thinned else newest)}
        changed = [
            entry
            for entry in sample.history
            if (entry.id in wanted or entry.id in sent.entries)
            and sent.entries.get(entry.id) != entry
        ]
        sent.entries = {id_: entry for id_, entry in sent.entries.items() if id_ in current}
        sent.entries.update((entry.id, entry) for entry in changed)
        sent.history, sent.detail = sample.history, detail
        return restart, dropped, changed
