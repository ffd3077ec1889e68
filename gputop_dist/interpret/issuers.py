"""Which thread makes the calls of each process group."""

import math

from msgspec import Struct

from gputop_dist.model.collectives import MAIN_THREAD
from gputop_dist.model.owners import is_users
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Thread


def key_of(thread: Thread) -> int | None:
    """As in an Operation."""
    return MAIN_THREAD if thread.is_main else thread.ident


class Issuers(Struct, gc=False):
    """It remembers, as one thread's calls can push all of another's out of the ring."""

    by_group: dict[str, int] = {}
    last_call_at: dict[str, float] = {}
    _oldest: float = 0.0
    _newest: float = 0.0

    def note(self, sample: RankSample) -> None:
        history = sample.history
        if not history:
            return
        last_call_at, by_group = self.last_call_at, self.by_group
        # Older entries can arrive a look later than the newest.
        known_until = -math.inf if history[0].created < self._oldest else self._newest
        for entry in reversed(history):
            if entry.created <= known_until:
                break
            operation = entry.operation
            group, thread = operation.group, operation.thread
            if entry.created > last_call_at.get(group, 0.0):
                last_call_at[group] = entry.created
                if thread is not None:
                    by_group[group] = thread
            elif thread is not None and group not in by_group:
                by_group[group] = thread
        self._oldest, self._newest = history[0].created, history[-1].created

    def may_be_several(self, sample: RankSample) -> bool:
        issuers = set(self.by_group.values())
        if issuers - {MAIN_THREAD} and len(sample.groups) > 1:
            return True
        threads = sample.stack.threads if sample.stack and not issuers else ()
        return sum(any(map(is_users, thread.frames)) for thread in threads) > 1


class Bystander(Struct, gc=False):
    """With the recorder off: a group that moves while a thread stands still is another's."""

    _since: object = None
    _first: RankSample | None = None
    _previous: RankSample | None = None
    has_moved: bool = False

    def groups_that_move(self, sample: RankSample, thread: Thread) -> set[str]:
        facts, stack = thread.facts, sample.stack
        if facts is None or stack is None:
            return set()
        # A loop with no variables looks the same in every round, unless it runs backward.
        woke = thread.call and thread.is_main and sample.effort and sample.effort.wakeups
        since = facts.pinned_since, sample.backward_passes
        if since != self._since or (woke and not sample.backward_passes):
            self.has_moved = self._since is not None
            self._since, self._first, self._previous = since, None, None
        if self._first is None and sample.seen_at >= facts.pinned_since:
            self._first = sample
        # Only counts that were read between two looks at the thread are evidence.
        first, previous, self._previous = self._first, self._previous, sample
        if first is None or previous is None or previous.seen_at > stack.taken_at:
            return set()
        before = {group.name: group.issued for group in first.groups}
        return {g.name for g in previous.groups if before.get(g.name, g.issued) != g.issued}
