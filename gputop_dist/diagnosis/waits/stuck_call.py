"""A call that every member in sight has reached, and that does not finish."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.resources.gpus import hardware_of
from gputop_dist.diagnosis.waits.out_of_sight import out_of_sight
from gputop_dist.diagnosis.waits.pending_calls import PendingCall
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.faults import AlarmAfter, Fault, StuckDevice, StuckTransport, Waiters
from gputop_dist.model.state import JobState
from gputop_dist.model.wait import Wait


def stuck_call(call: PendingCall, waiting: Waiting) -> Fault:
    wait, group = call.wait, call.wait.group
    alone = len(call.waiters) == 1 and not call.hidden
    if call.finished and group and group.on_stream and (alone or not wait.traits.one_way):
        return _device(call.waiters, call.finished, wait, waiting.job)
    if call.hidden or (group and not waiting.knows_every_member(group, call.waiters[0])):
        return out_of_sight([call], waiting)
    return _transport(call, waiting)


def overtaken(ranks: Sequence[int], waiting: Waiting) -> list[Fault]:
    """Ranks in a send or recv that also show as pending a collective that a peer has finished."""
    faults = []
    for rank in ranks:
        calls, wait = waiting.ranks[rank].calls, waiting.waits[rank]
        entry = next((e for e in calls.pending if e.operation.traits.is_numbered), None)
        group = calls.group_of(entry.operation) if entry else None
        if not (wait.transfers and entry and group and group.on_stream):
            continue
        members = waiting.members(group, rank)[: policy.MOST_CHECKED]
        peers = (waiting.ranks[m] for m in members if m != rank and m in waiting.ranks)
        done = [peer.rank for peer in peers if peer.calls.finished.get(group, -1) >= entry.seq]
        operation = entry.operation
        if done and not operation.traits.one_way:
            stuck = replace(
                wait, op=operation.op, traits=operation.traits, site=operation.site, group=group,
                description=calls.groups[group].description, seq=entry.seq, transfers=(),
            )  # fmt: skip
            faults.append(_device([rank], done, stuck, waiting.job))
    return faults


def _device(ranks: Sequence[int], finished: Sequence[int], wait: Wait, job: JobState) -> Fault:
    states = [job.ranks[rank] for rank in ranks]
    return StuckDevice(
        since=max(state.still_since for state in states),
        seen_until=min(state.seen_at for state in states),
        alarm_after=AlarmAfter.STALL,
        ranks=tuple(sorted(ranks)),
        sites=(wait.site, states[0].location),
        wait=wait,
        finished=tuple(finished),
        hardware=hardware_of(job, states, with_traps=False),
    )


def _transport(call: PendingCall, waiting: Waiting) -> Fault:
    wait, waits = call.wait, waiting.waits
    peers = (t.peer for t in wait.transfers if t.peer is not None and t.peer in waits)
    ranks = tuple(sorted({*call.waiters, *peers}))
    states = [waiting.ranks[rank] for rank in ranks]
    return StuckTransport(
        since=max((*(waits[rank].since for rank in ranks), *_arrivals(call, waiting))),
        seen_until=min(state.seen_at for state in states),
        alarm_after=AlarmAfter.STALL,
        sites=tuple(waits[rank].site for rank in ranks[: policy.MOST_CHECKED]),
        waiters=Waiters(ranks, wait),
        on_gpus=any(state.uses_gpu for state in states)
        or bool(wait.group and wait.group.on_stream),
        hardware=hardware_of(waiting.job, states, with_traps=True),
    )


def _arrivals(call: PendingCall, waiting: Waiting) -> Iterator[float]:
    """By when each member had made the call. The last to come may not be seen to wait in it."""
    if call.wait.group is None or call.wait.seq is None:
        return
    for rank in waiting.members(call.wait.group, call.waiters[0]):
        if entry := call.entries.get(rank):
            yield entry.created
        elif not (state := waiting.ranks[rank]).calls.history:
            yield state.still_since
