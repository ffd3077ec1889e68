"""What one rank has issued, has finished and still has pending, in each of its groups."""

from gputop_dist.diagnosis.groups import JobGroup, JobGroups
from gputop_dist.model.collectives import Collective, Group, Operation
from gputop_dist.model.snapshot import RankSample

_ENOUGH = 48
"""Retired entries further back than this add nothing to the counters."""
_COMMONEST_OPS = frozenset(
    ("all_reduce", "all_gather", "all_gather_into_tensor", "reduce_scatter_tensor", "broadcast")
)
_LONGEST_RUN_AHEAD = 200
_LONGEST_RUN_AHEAD_SECONDS = 10.0


class Ledger:
    __slots__ = (
        *("_by_name", "finished", "groups", "history", "index", "issued"),
        *("last_done", "pending", "recorded", "untracked", "views"),
    )

    def __init__(self, sample: RankSample, groups: JobGroups, from_dumps: bool) -> None:
        self.index = groups
        self.history = sample.history
        self.views = sample.groups
        self.groups: dict[JobGroup, Group] = {}
        self.issued: dict[JobGroup, int] = {}
        self._by_name: dict[str, list[JobGroup]] = {}
        for view in sample.groups:
            group = groups.join(sample.rank, view)
            self.groups[group] = view
            self._by_name.setdefault(view.name, []).append(group)
            if view.issued is not None:
                self.issued[group] = view.issued
        self.recorded: dict[JobGroup, int] = {}
        """The highest sequence number that has an entry."""
        self.finished: dict[JobGroup, int] = {}
        self.pending: list[Collective] = []
        """Oldest first."""
        self.untracked: Collective | None = None
        """The newest entry, if nothing will ever retire it: only the stack tells its fate."""
        self.last_done = 0.0
        """When the newest retired entry was issued."""
        self._read_history()
        if self.pending:
            self._drop_untracked(from_dumps)
        if from_dumps or self.last_done:
            self._infer_finished(from_dumps)

    def group_of(self, operation: Operation) -> JobGroup | None:
        """None once the group has been destroyed."""
        named = self._by_name.get(operation.group)
        if not named:
            return None
        if len(named) == 1:
            return named[0]
        on_gloo = operation.backend == "gloo"
        return next((g for g in named if (g.backend == "gloo") == on_gloo), named[0])

    def entry_at(self, group: JobGroup, seq: int) -> Collective | None:
        for entry in reversed(self.history):
            if entry.seq == seq and is_numbered(entry) and self.group_of(entry.operation) is group:
                return entry
        return None

    def _read_history(self) -> None:
        served: set[tuple[JobGroup, int | None, str]] = set()
        batch: Collective | None = None
        history, by_name, finished = self.history, self._by_name, self.finished
        first_open = next((at for at, e in enumerate(history) if not e.retired), len(history))
        for entry in reversed(history[min(first_open, max(0, len(history) - _ENOUGH)) :]):
            operation = entry.operation
            op = operation.op
            named = by_name.get(operation.group)
            group = named[0] if named and len(named) == 1 else self.group_of(operation)
            if group is None:
                continue
            if batch is None and group in finished and op in _COMMONEST_OPS:
                continue
            # The calls of a batch never retire. The entry that closes it speaks for them.
            batched = batch is not None and not entry.retired and _in_batch(entry, batch)
            if not batched:
                batch = entry if op.endswith("coalesced") else None
            if entry.retired and not self.last_done:
                self.last_done = entry.created
            if op in ("send", "recv"):
                if batch is not None and self.pending and self.pending[-1] is batch:
                    self.pending.pop()
                if entry.retired or (batch is not None and batch.retired):
                    served.add((group, operation.peer, op))
                elif (group, operation.peer, op) not in served:
                    self.pending.append(entry)
            elif not batched and group not in self.finished:
                if group not in self.recorded:
                    self.recorded[group] = entry.seq
                    self.issued[group] = max(entry.seq, self.issued.get(group, 0))
                if entry.retired:
                    self.finished[group] = entry.seq
                else:
                    self.pending.append(entry)
        self.pending.reverse()

    def _drop_untracked(self, from_dumps: bool) -> None:
        """Blocking-wait mode has no watchdog, and a captured CUDA graph's calls never reach it."""
        first, last = self.history[0], self.history[-1]
        never_retires = not (self.last_done or from_dumps) and (
            len(self.history) > _LONGEST_RUN_AHEAD
            or last.created - first.created > _LONGEST_RUN_AHEAD_SECONDS
        )
        idle = {
            group
            for group, view in self.groups.items()
            if group.backend == "nccl"
            and (view.in_flight is False or (view.in_flight is None and never_retires))
        }
        if idle and not {g.name for g in idle}.isdisjoint(e.operation.group for e in self.pending):
            if self.pending[-1] is last and self.group_of(last.operation) in idle:
                self.untracked = last
            self.pending = [
                entry
                for entry in self.pending
                if self.group_of(entry.operation) not in idle or self._was_overtaken(entry)
            ]

    def _was_overtaken(self, entry: Collective) -> bool:
        """Transfers finish in any order, and the status tells only of the last one issued."""
        group = entry.operation.group
        later = [
            e for e in self.history[-_ENOUGH:] if e.id > entry.id and e.operation.group == group
        ]
        done = [e.operation.is_p2p for e in later if e.retired]
        return entry.operation.is_p2p and bool(done) and all(done)

    def _infer_finished(self, from_dumps: bool) -> None:
        """A history may hold little but the unfinished entries. What came before has finished."""
        first_pending: dict[JobGroup | None, int] = {}
        unknown = from_dumps or len(self.finished) < len(self.issued)
        for entry in reversed(self.pending) if unknown else ():
            if is_numbered(entry):
                first_pending[self.group_of(entry.operation)] = entry.seq
        for group, issued in self.issued.items():
            # NCCL counts a group's first collective before it records it.
            live = group.on_stream and issued > 1 and group not in self.finished
            if from_dumps or (live and self.untracked is None):
                self.finished[group] = first_pending.get(group, issued + 1) - 1


def is_numbered(entry: Collective) -> bool:
    """Whether the entry's sequence number is its own. Sends and recvs repeat the last one."""
    return entry.operation.op not in ("send", "recv", "coalesced")


def _in_batch(entry: Collective, closer: Collective) -> bool:
    same_group = entry.operation.group == closer.operation.group
    return same_group and (entry.seq, entry.p2p_seq) == (closer.seq, closer.p2p_seq)
