"""The bulky parts of a rank's report. Most are replaced before anybody has read them.

So each is only checked as it arrives, while a bad one can still be refused, and is built when read.
"""

import msgspec
from msgspec import Struct

from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.oldest_pending import oldest_recorded
from gputop_dist.model.call_log import CallLog
from gputop_dist.model.collectives import Collective
from gputop_dist.model.history import numbered
from gputop_dist.model.profile import Profile
from gputop_dist.model.snapshot import Group, RankSample
from gputop_dist.model.wait import Wait
from gputop_dist.sources.wire import schema
from gputop_dist.sources.wire.calls import (
    check_entries,
    received_entries,
    received_groups,
    with_counts,
)
from gputop_dist.sources.wire.profiles import check_profile, received_profile
from gputop_dist.sources.wire.states import schema as report
from gputop_dist.sources.wire.tables import IncomingTables, Pool

_CALLS = msgspec.msgpack.Decoder(report.Calls)
_PROFILES = msgspec.msgpack.Decoder(schema.Profile)


class Tables(IncomingTables):
    """They only grow, so a section can be opened at any later time, and on any thread."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self.groups: list[Group] = []
        self.waits: list[Wait] = []
        self.circumstances: list[report.Circumstances] = []

    def add(self, additions: report.Additions) -> None:
        self.extend(additions)
        for at in additions.numbered:
            self.operations[at] = numbered(self.operations[at])
        self.groups += received_groups(additions.groups, self)
        self.waits += map(self._pool.shared, additions.waits)
        self.circumstances += map(self._pool.shared, additions.circumstances)

    def entry(self, e: report.SentEntry) -> Collective:
        operation = self.operations[e.operation]
        return Collective(
            e.id, operation, e.seq, e.p2p_seq, e.created, e.retired, e.completed, e.duration
        )

    def entries(self, sent: tuple[schema.Entry, ...]) -> tuple[Collective, ...]:
        return tuple(received_entries(sent, self.operations, 0))


class ProfileSection(Struct, gc=False):
    data: bytes
    tables: Tables
    _profile: Profile | None = None

    def __post_init__(self) -> None:
        check_profile(_PROFILES.decode(self.data), self.tables)

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            self._profile = received_profile(_PROFILES.decode(self.data), self.tables, 0)
        return self._profile


class _Calls(Struct, frozen=True, gc=False):
    whole: RankSample
    """With only its groups and history, as has the next."""
    training: RankSample
    oldest_unrecorded: Wait | None


class CallsSection(Struct, gc=False):
    data: bytes
    tables: Tables
    _calls: _Calls | None = None
    _log: CallLog | None = None
    _oldest: Wait | None = None

    def __post_init__(self) -> None:
        sent, tables = _CALLS.decode(self.data), self.tables
        count = len(sent.groups)
        if (
            len(sent.counters) != count
            or (sent.queues and len(sent.queues) != count)
            or (count and max(sent.groups) >= len(tables.groups))
        ):
            raise ValueError("calls that do not fit the tables")
        check_entries(sent.entries, tables.operations)
        if sent.training:
            check_entries(sent.training[1], tables.operations)

    @property
    def sample(self) -> RankSample:
        return self._opened().whole

    @property
    def log(self) -> CallLog:
        if self._log is None:
            self._log = LogReading(self._opened().training).log
        return self._log

    @property
    def oldest_pending(self) -> Wait | None:
        if self._oldest is None:
            calls = self._opened()
            is_whole = calls.training is calls.whole
            log = self.log if is_whole else LogReading(calls.whole).log
            self._oldest = calls.oldest_unrecorded or oldest_recorded(log)
        return self._oldest

    def _opened(self) -> _Calls:
        if self._calls is None:
            sent, tables = _CALLS.decode(self.data), self.tables
            uncounted = tuple(map(tables.groups.__getitem__, sent.groups))
            groups = with_counts(uncounted, sent.counters, sent.queues)
            whole = training = _holding(groups, tables.entries(sent.entries))
            if sent.training:
                names, entries = sent.training
                own = tuple(group for group in groups if group.name in names)
                training = _holding(own, tables.entries(entries))
            self._calls = _Calls(whole, training, sent.oldest_unrecorded)
        return self._calls


def _holding(groups: tuple[Group, ...], history: tuple[Collective, ...]) -> RankSample:
    return RankSample(0, "", 0.0, groups=groups, history=history)
