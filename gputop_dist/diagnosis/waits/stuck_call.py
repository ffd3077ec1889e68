"""A call that every member in sight has reached, and that does not finish."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gputop_dist.diagnosis import policy
from gputop_dist.diagnosis.parties import waiters_of, workers_of
from gputop_dist.diagnosis.resources.gpus import hardware_of
from gputop_dist.diagnosis.waits.cut_links import is_cut
from gputop_dist.diagnosis.waits.out_of_sight import out_of_sight
from gputop_dist.diagnosis.waits.pending_calls import PendingCall
from gputop_dist.diagnosis.waits.waiting import Waiting
from gputop_dist.model.faults import (
    AlarmAfter,
    Busy,
    DeviceSign,
    Fault,
    StuckDevice,
    StuckTransport,
    Waiters,
)
from gputop_dist.model.state import JobState, RankState
from gputop_dist.model.wait import Wait
from gputop_dist.model.work import Work


def stuck_call(call: PendingCall, waiting: Waiting) -> Fault:
    wait, group = call.wait, call.wait.group
    alone = len(call.waiters) == 1 and not call.hidden
    # Without entries, a few that have gone on may as well have made another call at that number.
    is_finished = call.finished and (call.entries or len(call.waiters) <= len(call.finished))
    if is_finished and wait.is_on_a_gpu and (alone or not wait.traits.one_way):
        return _left_behind(call.waiters, call.finished, wait, waiting)
    if fault := _late_gpus(call, waiting):
        return fault
    if call.hidden or (group and not waiting.knows_every_member(group, call.waiters[0])):
        return out_of_sight([call], waiting)
    return _transport(_ranks_in(call, waiting), wait, _arrivals(call, waiting), waiting)


def _left_behind(
    ranks: Sequence[int], finished: Sequence[int], wait: Wait, waiting: Waiting
) -> Fault:
    """The last data of a call can also be lost on its way, after its sender has finished."""
    if is_cut((*ranks, *finished), wait.since, waiting):
        moves = (waiting.ranks[rank].advance.still_since for rank in (*ranks, *finished))
        return _transport(tuple(sorted(ranks)), wait, moves, waiting)
    return _device(ranks, DeviceSign.PEERS_FINISHED, finished, wait, waiting.job)


def _late_gpus(call: PendingCall, waiting: Waiting) -> Fault | None:
    """All have issued the call, but some GPUs have not come to it."""
    job, waits = waiting.job, waiting.waits
    ranks = _ranks_in(call, waiting)
    started = [rank for rank in ranks if waits[rank].has_started]
    behind = [rank for rank in ranks if waits[rank].has_started is False]
    loads = {
        rank: job.ranks[rank].resources.gpu_load for rank in ranks if waits[rank].traits.on_stream
    }
    stuck = [rank for rank in behind if loads.get(rank) != "works"]
    if started and stuck and not call.vague:
        return _device(stuck, DeviceSign.NEVER_STARTED, started, waits[stuck[0]], job)
    if working := [rank for rank, load in loads.items() if load == "works"]:
        late = [rank for rank in working if not waits[rank].has_started]
        return _at_work(late or working, call, waiting)
    if call.vague:
        return None
    resting = [
        rank for rank, load in loads.items() if load == "rests" and not waits[rank].has_started
    ]
    spinning = [rank for rank, load in loads.items() if load == "waits"]
    if resting and spinning:
        return _device(resting, DeviceSign.RESTS, spinning, waits[resting[0]], job)
    return None


def _at_work(ranks: list[int], call: PendingCall, waiting: Waiting) -> Fault:
    own = set(ranks)
    others = tuple(rank for rank in call.waiters if rank not in own)
    return Busy(
        since=call.wait.since,
        seen_until=waiting.job.now,
        alarm_after=AlarmAfter.NEVER,
        ranks=tuple(ranks),
        sites=tuple(waiting.ranks[rank].location for rank in ranks[: policy.MOST_SITES]),
        waiters=(waiters_of(others or call.waiters, waiting.waits),),
        workers=workers_of([waiting.ranks[rank] for rank in ranks], Work("gpu")),
        unmoved_for=None,
        by_load_alone=waiting.waits[ranks[0]].has_started is None,
    )


def _ranks_in(call: PendingCall, waiting: Waiting) -> tuple[int, ...]:
    peers = (t.peer for t in call.wait.transfers if t.peer is not None and t.peer in waiting.waits)
    return tuple(sorted({*call.waiters, *peers}))


def overtaken(ranks: Sequence[int], waiting: Waiting) -> list[Fault]:
    """Ranks in a send or recv that also show as pending a collective that a peer has finished."""
    faults = []
    for rank in ranks:
        calls, wait = waiting.ranks[rank].calls, waiting.waits[rank]
        entry = calls.first_pending_collective()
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
                site_inferred=False,
            )  # fmt: skip
            faults.append(_left_behind([rank], done, stuck, waiting))
    return faults


def _device(
    ranks: Sequence[int], sign: DeviceSign, others: Sequence[int], wait: Wait, job: JobState
) -> Fault:
    states = [job.ranks[rank] for rank in ranks]
    # One rank's watchdog may hear of the end a round later than another's.
    peers = others[: policy.MOST_CHECKED] if sign is DeviceSign.PEERS_FINISHED else ()
    ended_at = min((_end_of(wait, job.ranks[rank]) for rank in peers), default=0.0)
    return StuckDevice(
        since=max(ended_at, *(state.advance.still_since for state in states)),
        seen_until=min(state.seen_at for state in states),
        alarm_after=AlarmAfter.STALL,
        ranks=tuple(sorted(ranks)),
        sites=(wait.site, states[0].location),
        wait=wait,
        sign=sign,
        others=tuple(others),
        hardware=hardware_of(job, states, with_traps=False),
    )


def _end_of(wait: Wait, state: RankState) -> float:
    """By when this rank had finished the call."""
    if not (state.calls.history and wait.group and wait.seq):
        return state.advance.still_since
    entry = state.calls.entry_at(wait.group, wait.seq)
    return (entry.completed or entry.created) if entry else 0.0


def _transport(
    ranks: tuple[int, ...], wait: Wait, arrivals: Iterable[float], waiting: Waiting
) -> Fault:
    waits = waiting.waits
    started = {waits[rank].has_started for rank in ranks}
    states = [waiting.ranks[rank] for rank in ranks]
    return StuckTransport(
        since=max((*(waits[rank].since for rank in ranks), *arrivals)),
        seen_until=min(state.seen_at for state in states),
        alarm_after=AlarmAfter.STALL,
        sites=tuple(waits[rank].site for rank in ranks[: policy.MOST_CHECKED]),
        waiters=Waiters(ranks, wait, waiters_of(ranks, waits).lines),
        on_gpus=wait.is_on_a_gpu or any(state.resources.uses_gpu for state in states),
        have_started=started.pop() if len(started) == 1 else None,
        hardware=hardware_of(waiting.job, states, with_traps=True),
    )


def _arrivals(call: PendingCall, waiting: Waiting) -> Iterator[float]:
    """By when each member had made the call. The last to come may not be seen to wait in it."""
    if call.wait.group is None or call.wait.seq is None:
        return
    for rank in waiting.members(call.wait.group, call.waiters[0]):
        state, entry = waiting.ranks[rank], call.entries.get(rank)
        # A GPU comes to the call only as it ends those before.
        if call.wait.is_on_a_gpu or not state.calls.history:
            yield state.advance.still_since
        elif entry:
            yield entry.created
