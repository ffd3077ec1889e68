"""The thread that samples all ranks of this host, at jittered times and within a budget."""

import random
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.errors import shortage_in
from gputop_dist.probes.linux import sampling_cost
from gputop_dist.probes.linux.scheduling import wake_on_time
from gputop_dist.sources.local.rank_profile import RankProfile


class _Allowance(NamedTuple):
    samples_a_second: float
    cpu_share: float

    def slot(self, cost: float) -> float:
        return max(1 / self.samples_a_second, cost / self.cpu_share)


# The faster of each counts. At 20 a second, 30 s give a share to within 4 points, 19 times in 20.
_USUAL, _WITH_SPARE_CPU = _Allowance(40, 0.012), _Allowance(20, 0.04)
_LEAST_SPARE = 0.015
# Past this the monitor would look at the job less often, and finding a hang comes first.
_MONITORS_SHARE, _ADJUSTING_SECONDS = 0.08, 10.0
_ON_REQUEST = (_Allowance(100, 0.08),)
_AT_A_STEADY_PACE = (_Allowance(5, 0.012),)
_AT_A_STANDSTILL = (_Allowance(8, 0.003),)
_LONGEST_SLOT = 0.5
_WORKERS_EVERY = 8
_STUCK_SECONDS = 3.0
# The cost of a round is averaged over about this many, so that no phase of the job sets the rate.
_ROUNDS_AVERAGED = 100


class Profiler:
    def __init__(self) -> None:
        self._ranks: Sequence[RankProfile] = ()
        self._stuck: set[RankProfile] = set()
        self._reading: tuple[RankProfile, float] | None = None
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._allowances: Sequence[_Allowance] = (_USUAL,)
        self._spare, self._measured = (
            _WITH_SPARE_CPU.cpu_share,
            (time.monotonic(), time.process_time()),
        )
        self._at_workers = False
        self.is_requested = False
        self.has_looked = threading.Event()

    def follow(self, ranks: Sequence[RankProfile], is_steady: bool = False) -> None:
        """At each sample of the job. A bug on its thread is raised here."""
        error, self._error = self._error, None
        if error:
            raise error
        self._ranks = ranks
        self._at_workers = any(rank.waits_for_data for rank in ranks)
        stays_put = self.has_looked.is_set() and all(rank.stays_put for rank in ranks)
        usual = _AT_A_STANDSTILL if stays_put else (_USUAL, self._with_spare_cpu())
        if is_steady and not any(rank.is_near_a_warning for rank in ranks):
            usual = _AT_A_STEADY_PACE
        self._allowances = _ON_REQUEST if self.is_requested else usual
        reading = self._reading
        if reading and time.monotonic() - reading[1] > _STUCK_SECONDS:
            # That read may never return, so a new thread goes on with the other ranks.
            self._stuck.add(reading[0])
            self._thread = self._reading = None
        if ranks and self._thread is None:
            self._thread = threading.Thread(target=self._run, name="profiler", daemon=True)
            self._thread.start()

    def _with_spare_cpu(self) -> _Allowance:
        (then, used), self._measured = self._measured, (time.monotonic(), time.process_time())
        unused = _MONITORS_SHARE * (self._measured[0] - then) - (self._measured[1] - used)
        spare = self._spare + unused / _ADJUSTING_SECONDS
        self._spare = min(max(spare, _LEAST_SPARE), _WITH_SPARE_CPU.cpu_share)
        return _WITH_SPARE_CPU._replace(cpu_share=self._spare)

    def close(self) -> None:
        self._thread, self._ranks = None, ()

    def _run(self) -> None:
        """One sample falls at a random moment of each slot, so no period of the job's can hide."""
        # With no core free, a late thread would get one just as a rank begins to wait.
        wake_on_time()
        own, cost, rounds = threading.current_thread(), 0.0, 0
        slot_ends, used = time.monotonic(), time.thread_time()
        while self._thread is own:
            slot = min(_LONGEST_SLOT, *(allowance.slot(cost) for allowance in self._allowances))
            if rounds:
                now = time.monotonic()
                slot_ends = max(slot_ends, now - slot) + slot
                time.sleep(max(0.0, slot_ends - random.random() * slot - now))
            self._round(own, slot, self._at_workers and rounds % _WORKERS_EVERY == 0)
            self.has_looked.set()
            before, used = used, time.thread_time()
            sampling_cost.charge(used - before)
            # The first round finds each interpreter, and says nothing of the others.
            cost += (used - before - cost) / _ROUNDS_AVERAGED if rounds else 0.0
            rounds += 1

    def _round(self, own: threading.Thread, slot: float, at_workers: bool) -> None:
        for rank in self._ranks:
            if rank in self._stuck:
                continue
            self._reading = rank, time.monotonic()
            try:
                rank.look(slot, at_workers)
            except Exception as error:
                # The job's other figures matter more, and a profile can do without one sample.
                self._error = None if shortage_in(error) else error
            self._stuck.discard(rank)
            if self._thread is not own:
                return
            self._reading = None
