"""Who passed the odd size, in a job that ended on it. The rank that notices is often innocent."""

import signal

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.waits.divergence import judge, size_fit
from gputop_dist.diagnosis.waits.patterns import Fit
from gputop_dist.diagnosis.waits.pending_calls import Signature, signature
from gputop_dist.model.call_log import GroupId
from gputop_dist.model.collectives import Collective
from gputop_dist.model.faults import Ranks, Side
from gputop_dist.model.state import Death, JobState
from gputop_dist.model.verdict import OddSizes

Entries = dict[int, Collective]


def odd_sizes(job: JobState, witness: Death) -> OddSizes | None:
    """The other ranks were read once more as the witness ended. Its own last entries are lost."""
    calls = _last_calls(job, witness)
    is_known = "wrong_size" in witness.errors
    for (group, seq), entries in calls:
        by_signature: dict[Signature, list[int]] = {}
        for rank, entry in entries.items():
            by_signature.setdefault(signature(entry.operation), []).append(rank)
        ranks = sorted(by_signature.values(), key=lambda side: -len(side))
        fits = [size_fit(job.ranks[side[0]].calls, entries[side[0]]) for side in ranks]
        unread = _unread(job, group, entries)
        if len(ranks) > 1:
            odd = [ranks[at] for at in judge(ranks, fits, len(unread)).culprits]
            return OddSizes(seq, _sides(ranks, entries), tuple(sorted(r for s in odd for r in s)))
        # Only the witness is left to differ from, and it need not have kept its own pattern.
        if is_known and unread and fits == [Fit.DEPARTS]:
            is_minority = len(entries) <= len(unread)
            culprits = tuple(ranks[0]) if is_minority else ()
            return OddSizes(seq, _sides(ranks, entries), culprits)
    if not is_known or witness.code != -signal.SIGABRT:
        return None
    return _by_elimination(job, witness, calls)


def _by_elimination(
    job: JobState, witness: Death, calls: list[tuple[tuple[GroupId, int], Entries]]
) -> OddSizes | None:
    """All the others agree at the last call, with a size that they have passed there before."""
    if not calls:
        return None
    (group, seq), entries = calls[-1]
    fits = {size_fit(job.ranks[rank].calls, entry) for rank, entry in entries.items()}
    are_late = all(job.ranks[rank].seen_at >= witness.time for rank in entries)
    if _unread(job, group, entries) != (witness.rank,) or fits != {Fit.KEEPS} or not are_late:
        return None
    return OddSizes(seq, _sides([list(entries)], entries), (witness.rank,))


def _last_calls(job: JobState, witness: Death) -> list[tuple[tuple[GroupId, int], Entries]]:
    """The newest calls in the witness's groups that it was not seen to finish, oldest first."""
    own = job.ranks[witness.rank].calls
    calls: dict[tuple[GroupId, int], Entries] = {}
    for rank, state in job.ranks.items():
        for entry in state.calls.history[-policy.LAST_ENTRIES :]:
            group, traits = state.calls.group_of(entry.operation), entry.operation.traits
            # On a stream such calls hang, and are judged while the ranks live.
            if group in own.groups and traits.is_numbered and not traits.on_stream:
                assert group is not None
                if entry.seq > own.finished.get(group, 0):
                    calls.setdefault((group, entry.seq), {})[rank] = entry
    return sorted(calls.items(), key=lambda call: min(e.created for e in call[1].values()))


def _unread(job: JobState, group: GroupId, entries: Entries) -> Ranks:
    members = job.ranks[next(iter(entries))].calls.groups[group].members or range(job.world_size)
    return tuple(rank for rank in members if rank not in entries)


def _sides(ranks: list[list[int]], entries: Entries) -> tuple[Side, ...]:
    operations = [(tuple(sorted(side)), entries[side[0]].operation) for side in ranks]
    return tuple(Side(side, made.op, made.site, made.tensors) for side, made in operations)
