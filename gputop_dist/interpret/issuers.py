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

    __slots__ = ("_newest", "by_group", "last_call_at")

    def __init__(self) -> None:
        self._newest = -1
        self.by_group: dict[str, int] = {}
        self.last_call_at: dict[str, float] = {}

    def note(self, sample: RankSample) -> None:
        is_complete = all(group.name in self.last_call_at for group in sample.groups)
        for entry in reversed(sample.history):
            if is_complete and entry.id <= self._newest:
                break
            group, thread = entry.operation.group, entry.operation.thread
            if entry.created > self.last_call_at.get(group, 0.0):
                self.last_call_at[group] = entry.created
                if thread is not None:
                    self.by_group[group] = thread
            elif thread is not None:
                self.by_group.setdefault(group, thread)
        self._newest = sample.history[-1].id if sample.history else -1

    def may_be_several(self, sample: RankSample) -> bool:
        issuers = set(self.by_group.values())
        if issuers - {MAIN_THREAD} and len(sample.groups) > 1:
            return True
        threads = sample.stack.threads if sample.stack and not issuers else ()
        return sum(any(map(is_users, thread.frames)) for thread in threads) > 1
