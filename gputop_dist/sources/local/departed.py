"""Ranks that were on this host, and had exited before the first look."""

import contextlib
import time
from collections.abc import Sequence

from gputop_dist.interpret.tables import frames as known
from gputop_dist.model.snapshot import Exit, RankSample
from gputop_dist.probes.cpython.runtime import find_runtime
from gputop_dist.probes.cpython.variables import variables_of
from gputop_dist.probes.linux import launchers
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.rank import RankProbe

_RETRY_SECONDS = 5.0
_NO_CLAIM = launchers.Claim(None, None, None, None)


class Departed:
    def __init__(self, processes: Processes, host: str) -> None:
        self._processes, self._host = processes, host
        self._samples: dict[int, RankSample] = {}
        self._spawned: range | None = None
        self._parent_read_at = 0.0

    def ranks(self, probes: Sequence[RankProbe], launcher: Process) -> list[RankSample]:
        present = {probe.member.rank for probe in probes}
        self._samples = {r: sample for r, sample in self._samples.items() if r not in present}
        expected = _started_here(probes, launcher) or self._spawned_here(probes)
        missing = [rank for rank in expected if rank not in present and rank not in self._samples]
        # A child that is not yet known as a rank may be a wrapper that has still to start one.
        if missing and launcher.is_alive() and not self._may_start(missing, launcher):
            now = time.time()
            for rank in missing:
                self._samples[rank] = RankSample(
                    rank, self._host, now, local_rank=rank - expected.start,
                    process_state="exited", still_since=launcher.started_at, dated=True, looks=2,
                    exit=Exit(now, None),
                )  # fmt: skip
        return list(self._samples.values())

    def _spawned_here(self, probes: Sequence[RankProbe]) -> range:
        """torch's `spawn` keeps all its processes in one list, and the living ones in another."""
        given = [(probe.member.rank, probe.stacks.own.spawned) for probe in probes]
        firsts = {rank - spawned.process_index for rank, spawned in given if spawned}
        is_due = self._spawned is None and time.time() - self._parent_read_at > _RETRY_SECONDS
        are_all_spawned = all(spawned for _, spawned in given)
        if is_due and are_all_spawned and len(firsts) == 1 and min(firsts) >= 0:
            self._parent_read_at = time.time()
            parent = self._processes.get(self._processes.table.parent(probes[0].process.pid))
            started, living = _spawn_counts(parent) if parent else (0, 0)
            # A process that lives and is no rank yet may still be importing torch.
            if started and living == len(probes):
                self._spawned = range(min(firsts), min(firsts) + started)
        return self._spawned or range(0)

    def _may_start(self, ranks: list[int], launcher: Process) -> bool:
        family = self._processes.all(self._processes.table.tree(launcher.pid)[1:])
        return any(
            process.is_alive()
            and (process.denied or (process.claim and process.claim.rank in ranks))
            for process in family
        )


def _has_joined(sample: RankSample) -> bool:
    exterior = sample.exterior
    return bool(sample.groups or (exterior and (exterior.gloo or exterior.has_nccl)))


def _started_here(probes: Sequence[RankProbe], launcher: Process) -> range:
    """A launcher starts all at once, so they were there by the time that one has joined a group."""
    claims = (probe.process.claim for probe in probes if _has_joined(probe.sample))
    rank, local_rank, size, local_size, _ = next(filter(None, claims), _NO_CLAIM)
    if rank is None or local_rank is None or rank < local_rank:
        return range(0)
    if not (size and local_size and launcher.launcher):
        return range(0)
    # A script may number its ranks otherwise, and a title that it sets wipes the environment.
    if any(not p.process.claim or p.process.claim.rank != p.member.rank for p in probes):
        return range(0)
    # mpirun can deal ranks out to the hosts in turn.
    if launcher.launcher not in launchers.ELASTIC and local_size != size:
        return range(0)
    return range(rank - local_rank, min(rank - local_rank + local_size, size))


def _spawn_counts(parent: Process) -> tuple[int, int]:
    """Return how many processes `spawn` has started, and how many of them it still waits for."""
    runtime = find_runtime(parent.memory)
    if runtime is None:
        return 0, 0
    with contextlib.suppress(BadRead):
        frames = (frame for thread in runtime.threads() for frame in runtime.frames(thread))
        for frame in (frame for frame in frames if known.SPAWN_JOIN.matches(frame.place)):
            found = {own.name: own.value for own in variables_of(frame, runtime.objects)}
            started, living = (found.get(f"len(self.{name})") for name in known.SPAWN_LISTS)
            if isinstance(started, int) and isinstance(living, int):
                return started, living
    return 0, 0
