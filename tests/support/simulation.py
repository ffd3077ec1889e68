"""Runs a generated program on paper, and gives the snapshots that a monitor would take of it.

gloo blocks in each call. NCCL only enqueues: the CPU runs ahead, spins when it needs a result,
and a watchdog retires finished entries a moment later.
"""

import bisect
import math
import random
from collections import defaultdict, deque

from gputop_dist.interpret.history import recent
from gputop_dist.interpret.operations import traits_of
from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import HISTORY_DEPTH, Collective, Operation
from gputop_dist.model.hardware import Host
from gputop_dist.model.snapshot import Effort, Group, Job, RankSample, Snapshot
from gputop_dist.model.stacks import Call, Stack, Thread

START = 1_800_000_000.0
NEVER = math.inf
_C10D = "/env/site-packages/torch/distributed/distributed_c10d.py"
_MAIN = Frame("/src/train.py", 100, "<module>", "main()")
_SYNC = (Frame("/src/train.py", 70, "step", "total += loss.item()"), _MAIN)
_COMPUTE = (Frame("/src/train.py", 80, "step", "prepare(batch)"), _MAIN)
_LOCKED = (Frame("/src/train.py", 85, "step", "lock.acquire()"), _MAIN)


class Timeline:
    """When each rank issues, and finishes, each of its calls."""

    def __init__(self, program, rng):
        self.program = program
        self.ahead = program.backend != "gloo" and not program.blocking_wait
        self.created = {rank: [] for rank in program.steps}
        self.done = {rank: [] for rank in program.steps}
        self._rng = rng
        self._counts = {rank: defaultdict(int) for rank in program.steps}
        self._arrivals = defaultdict(dict)
        self._ready = deque(program.steps)
        while self._ready:
            self._advance(self._ready.popleft())

    def _issue(self, rank):
        steps, created, done = self.program.steps[rank], self.created[rank], self.done[rank]
        while len(created) < len(steps):
            at = len(created)
            step = steps[at]
            waits = at and (not self.ahead or steps[at - 1].then_sync)
            if step.fault in ("lock", "stopped") or (waits and len(done) < at):
                return
            before = done[at - 1] if waits else created[-1] if at else START
            on_cpu = step.seconds if not self.ahead or step.fault == "busy" else step.seconds / 10
            created.append(before + on_cpu * self._rng.uniform(0.9, 1.1))

    def _advance(self, rank):
        self._issue(rank)
        at = len(self.done[rank])
        if at >= len(self.created[rank]):
            return
        step, counts = self.program.steps[rank][at], self._counts[rank]
        lane = step.group if step.peer is None else (step.group, step.op, step.peer)
        counts[lane] += 1
        key, size = (lane, counts[lane]), len(self.program.groups[step.group])
        if step.peer is not None:
            pair = (rank, step.peer) if step.op == "send" else (step.peer, rank)
            key, size = (pair, counts[lane]), 2
        free = self.done[rank][-1] + 0.01 if at and self.ahead else 0
        arrivals = self._arrivals[key]
        arrivals[rank] = max(self.created[rank][at], free), step
        if len(arrivals) < size:
            return
        steps = [step for _, step in arrivals.values()]
        differ = step.peer is None and len({(s.op, s.size) for s in steps}) > 1
        if differ or any(s.fault == "transport" for s in steps):
            return
        finish = max(time for time, _ in arrivals.values()) + 0.001
        for member, (_, own) in self._arrivals.pop(key).items():
            if own.fault != "device":
                self.done[member].append(finish)
                self._ready.append(member)

    def finish_of(self, rank, at):
        return self.done[rank][at] if at < len(self.done[rank]) else NEVER


class Simulation:
    def __init__(self, program, seed=0, skew=0.05, ranks_a_host=8):
        self.program, self._rng, self._skew = program, random.Random(seed), skew
        self.timeline = Timeline(program, self._rng)
        self._ranks_a_host = ranks_a_host
        self._groups_of = defaultdict(list)
        for name, members in program.groups.items():
            for rank in members:
                self._groups_of[rank].append(name)
        self._operations, self._frames, self._previous = {}, {}, {}
        self._lag = 0.0 if program.backend == "gloo" else 0.1

    @property
    def last_move(self):
        times = (*self.timeline.created.values(), *self.timeline.done.values())
        return max(found[-1] for found in times if found)

    def snapshot(self, time, ranks=None):
        """Ranks are read one after another, so each is seen at a slightly different time."""
        ranks = self.program.steps if ranks is None else ranks
        samples = [self._sample(r, time - self._rng.uniform(0, self._skew)) for r in ranks]
        hosts = tuple(Host(name, time) for name in dict.fromkeys(s.host for s in samples))
        job = Job(4100, "torchrun", "train.py", len(self.program.steps), started_at=START - 3600)
        return Snapshot(time, job, tuple(samples), hosts)

    def _sample(self, rank, now):
        count = bisect.bisect_right(self.timeline.created[rank], now)
        retired = bisect.bisect_right(self.timeline.done[rank], now - self._lag)
        before, progress = self._previous.get(rank, (None, None))
        if progress == (count, retired):
            groups, history = before.groups, before.history
            since, dated, looks = before.still_since, before.dated, before.looks + 1
        else:
            groups, history = self._records(rank, count, retired)
            stamp = max((e.completed or e.created for e in history[-16:]), default=None)
            if stamp is None or any(group.p2p_count for group in groups):
                since, dated, looks = now, before is not None, 1
            else:
                since, dated, looks = max(stamp, before.seen_at if before else 0), True, 1
        thread, spinning, stopped = self._thread(rank, count, now, since)
        seconds = now - before.seen_at if before else 0.1
        sample = RankSample(
            rank, f"node{rank // self._ranks_a_host}", now, rank % self._ranks_a_host, 5000 + rank,
            process_state="stopped" if stopped else "alive",
            cpu_percent=100.0 * spinning, memory=4 << 30, workers_memory=0,
            effort=Effort(seconds, seconds * spinning), uses_cuda=self.program.backend != "gloo",
            sight="ring" if self.program.recorder else "counters", groups=groups, history=history,
            still_since=since, dated=dated, looks=looks,
            stacks=(Stack(5000 + rank, "python", False, now, (thread,)),) if looks > 1 else (),
        )  # fmt: skip
        self._previous[rank] = sample, (count, retired)
        return sample

    def _records(self, rank, count, retired):
        program, timeline = self.program, self.timeline
        on_gloo = program.backend == "gloo"
        seqs, transfers, busy = defaultdict(int), defaultdict(int), set()
        entries = []

        def record(operation, step, at, is_retired):
            completed = timeline.finish_of(rank, at) + self._lag
            entries.append(
                Collective(
                    len(entries), operation, seqs[step.group],
                    transfers[step.group] * (not on_gloo),
                    timeline.created[rank][at], is_retired,
                    completed if is_retired and not on_gloo else None,
                )
            )  # fmt: skip

        for at, step in enumerate(program.steps[rank][:count]):
            (seqs if step.peer is None else transfers)[step.group] += 1
            is_retired = at < retired and not program.blocking_wait
            if (
                at >= retired
                and not program.blocking_wait
                and not (on_gloo and step.peer is not None)
            ):
                busy.add(step.group)
            if step.peer is None or not on_gloo:
                batched = program.batched and step.peer is not None
                record(self._operation(step, step.op), step, at, is_retired and not batched)
                if batched:
                    record(self._operation(step, "coalesced"), step, at, is_retired)
        has_status = on_gloo or (program.recorder and program.backend == "nccl")
        groups = tuple(
            Group(
                name, "default_pg" if name == "0" else "undefined", program.backend,
                len(program.groups[name]), program.groups[name], seqs[name],
                transfers[name] * on_gloo, (name in busy) if has_status else None,
            )
            for name in self._groups_of[rank]
        )  # fmt: skip
        return groups, recent(entries, HISTORY_DEPTH) if program.recorder else ()

    def _operation(self, step, op):
        key = op, step.group, step.line, step.peer, step.size
        if key not in self._operations:
            path = Frame("/src/train.py", step.line, "step", f"dist.{step.op}(tensor)"), _MAIN
            tensors = ((), ()) if op == "coalesced" else (((step.size,),), ("float32",))
            peer = None if op == "coalesced" else step.peer
            self._operations[key] = Operation(
                step.group,
                self.program.backend,
                op,
                traits_of(self.program.backend, op),
                peer,
                *tensors,
                path,
                timeout=600.0,
            )
        return self._operations[key]

    def _thread(self, rank, count, now, since):
        """The main thread, whether it burns CPU, and whether the process is stopped."""
        steps, timeline = self.program.steps[rank], self.timeline
        last = steps[count - 1] if count else None
        unfinished = count and timeline.finish_of(rank, count - 1) > now
        fault = steps[count].fault if count < len(steps) else ""
        frames, wait, call = _COMPUTE, "", None
        if unfinished and not timeline.ahead:
            key = last.op, last.line
            inner = Frame(_C10D, 1, last.op), *self._operation(last, last.op).path
            frames, wait = self._frames.setdefault(key, inner), "lock"
            call = Call(last.op, last.peer)
        elif unfinished and last.then_sync:
            frames = _SYNC
        elif fault in ("lock", "stopped"):
            frames, wait = _LOCKED, "lock"
        looping = frames is _COMPUTE
        thread = Thread(
            "MainThread", 5000 + rank, True, frames, since, True, True, looping, wait, call
        )
        return thread, not wait, frames is _LOCKED and fault == "stopped"
