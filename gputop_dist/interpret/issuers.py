"""Which thread makes the calls of each process group."""

from gputop_dist.interpret.owners import is_users
from gputop_dist.model.collectives import MAIN_THREAD
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Thread


def key_of(thread: Thread) -> int | None:
    """As in an Operation."""
    return MAIN_THREAD if thread.is_main else thread.ident


class Issuers:
    """It remembers, as one thread's calls can push all of another's out of the ring."""

    __slots__ = ("_newest", "_oldest", "by_group", "last_call_at")

    def __init__(self) -> None:
        self._oldest = self._newest = 0.0
        self.by_group: dict[str, int] = {}
        self.last_call_at: dict[str, float] = {}

    def note(self, sample: RankSample) -> None:
        history = sample.history
        # Older entries can arrive a look later than the newest.
        reaches_further = bool(history) and history[0].created < self._oldest
        for entry in reversed(history):
            if entry.created <= self._newest and not reaches_further:
                break
            group, thread = entry.operation.group, entry.operation.thread
            if entry.created > self.last_call_at.get(group, 0.0):
                self.last_call_at[group] = entry.created
                if thread is not None:
                    self.by_group[group] = thread
            elif thread is not None:
                self.by_group.setdefault(group, thread)
        if history:
            self._oldest, self._newest = history[0].created, history[-1].created

    def may_be_several(self, sample: RankSample) -> bool:
        issuers = set(self.by_group.values())
        if issuers - {MAIN_THREAD} and len(sample.groups) > 1:
            return True
        threads = sample.stack.threads if sample.stack and not issuers else ()
        return sum(any(map(is_users, thread.frames)) for thread in threads) > 1
