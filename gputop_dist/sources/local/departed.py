"""Ranks that were on this host, and had exited before the first look."""

import time
from collections.abc import Sequence

from gputop_dist.model.snapshot import Exit, RankSample
from gputop_dist.probes.linux import launchers
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.rank import RankProbe

_NO_CLAIM = launchers.Claim(None, None, None, None)


class Departed:
    def __init__(self, processes: Processes, host: str) -> None:
        self._processes, self._host = processes, host
        self._samples: dict[int, RankSample] = {}

    def ranks(self, probes: Sequence[RankProbe], launcher: Process) -> list[RankSample]:
        present = {probe.member.rank for probe in probes}
        self._samples = {r: sample for r, sample in self._samples.items() if r not in present}
        expected = _started_here(probes, launcher)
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

    def _may_start(self, ranks: list[int], launcher: Process) -> bool:
        family = self._processes.all(self._processes.table.tree(launcher.pid)[1:])
        return any(
            process.is_alive()
            and (process.denied or (process.claim and process.claim.rank in ranks))
            for process in family
        )


def _started_here(probes: Sequence[RankProbe], launcher: Process) -> range:
    """A launcher starts all at once, so they were there by the time that one has joined a group."""
    claims = (probe.process.claim for probe in probes if probe.sample.groups)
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
