"""Finds the victim of each OOM kill that the kernel counts.

The kernel counts a kill, then sends SIGKILL, and the victim can take seconds to go. So a kill
belongs to a process that was dying when the count was seen to rise, and that SIGKILL ended.
"""

import signal
import time
from collections.abc import Collection
from typing import NamedTuple

from gputop_dist.model.hardware import OomKill, Victim
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.exits import ExitWatcher
from gputop_dist.probes.linux.host_memory import OomCounter
from gputop_dist.probes.linux.kernel_log import KernelLog
from gputop_dist.probes.process import Process

_MOST_KEPT = 8
_LONGEST_DYING = 300.0


class _Unsettled(NamedTuple):
    time: float
    suspects: list[Process]
    is_in_cgroup: bool


class OomKills:
    def __init__(self, exits: ExitWatcher, log: KernelLog, root: Process) -> None:
        self._exits = exits
        self._log = log
        self._counters: dict[str | None, OomCounter] = {}
        self._ranks: dict[Process, bool | None] = {}
        self._followed: set[Process] = {root}
        self._parents: dict[Process, int] = {}
        self._unsettled: list[_Unsettled] = []
        self.others: tuple[OomKill, ...] = ()
        """The latest kills whose victims were not ranks."""

    def follow(self, rank: Process, number: int, children: Collection[Process]) -> None:
        if rank not in self._ranks:
            counter = OomCounter(rank.pid)
            self._counters.setdefault(counter.cgroup_file, counter)
            self._ranks[rank] = None
            self._followed.add(rank)
            self._parents.pop(rank, None)
        for child in children:
            if child not in self._ranks and self._exits.knows(child):
                self._parents[child] = number
                self._followed.add(child)

    def ended(self, rank: Process) -> bool | None:
        """Whether the OOM killer ended this rank. None if that cannot be told, or not yet."""
        return self._ranks.get(rank)

    def update(self, with_last_words: Collection[Process]) -> None:
        # An exit that is seen before the counters are read has been counted, if it was a kill.
        ended = [process for process in self._followed if self._exits.exit_of(process)]
        rises = [counter.rise() for counter in self._counters.values()]
        if kills := [rise.is_in_cgroup for rise in rises if rise for _ in range(rise.kills)]:
            dying = [process for process in self._followed if _is_dying(process)]
            self._unsettled += [_Unsettled(time.time(), dying, own) for own in kills]
        is_counted = bool(rises) and all(rises)
        if self._unsettled or (ended and not is_counted):
            self._log.refresh()
        self._unsettled = [k for k in self._unsettled if not self._settle(k, with_last_words)]
        undecided = {process for kill in self._unsettled for process in kill.suspects}
        for process in self._followed.intersection(ended) - undecided:
            if not is_counted and process.pid in self._log.oom_killed:
                self._blame(process)
            else:
                self._drop(process, False if is_counted else None)
        for process in [p for p in (*self._ranks, *self._parents) if not self._exits.knows(p)]:
            self._drop(process, None)
            self._ranks.pop(process, None)

    def _settle(self, kill: _Unsettled, with_last_words: Collection[Process]) -> bool:
        suspects = [process for process in kill.suspects if process in self._followed]
        exits = {process: exit for process in suspects if (exit := self._exits.exit_of(process))}
        found = [process for process, exit in exits.items() if exit.code == -signal.SIGKILL]
        if not found and len(exits) < len(suspects) and time.time() - kill.time < _LONGEST_DYING:
            return False
        # Workers come and go all the time, so only a rank is blamed without its status.
        found = found or [
            process
            for process, exit in exits.items()
            if exit.code is None and process in self._ranks and process not in with_last_words
        ]
        found = [process for process in exits if process.pid in self._log.oom_killed] or found
        if found:
            # Some launchers answer the first death with SIGKILL for the rest.
            self._blame(min(found, key=lambda process: exits[process].time))
        elif kill.is_in_cgroup:
            self._keep(OomKill(kill.time, "unseen"))
        return True

    def _blame(self, victim: Process) -> None:
        exit = self._exits.exit_of(victim)
        if exit and victim in self._parents:
            role: Victim = "loader_worker" if victim.is_loader_worker else "child"
            self._keep(OomKill(exit.time, role, self._parents[victim], victim.pid, victim.name))
        elif exit and victim not in self._ranks:
            self._keep(OomKill(exit.time, "launcher", None, victim.pid, victim.name))
        self._drop(victim, True)

    def _keep(self, kill: OomKill) -> None:
        self.others = (*self.others, kill)[-_MOST_KEPT:]

    def _drop(self, process: Process, was_killed: bool | None) -> None:
        self._followed.discard(process)
        if process in self._ranks:
            self._ranks[process] = was_killed
        elif self._parents.pop(process, None) is not None:
            self._exits.forget(process)


def _is_dying(process: Process) -> bool:
    """Or dead. The signal is looked for first, as it is taken before the process begins to exit."""
    status = procfs.read_table(f"/proc/{process.pid}/status")
    pending = int(status.get("ShdPnd", "0"), 16) | int(status.get("SigPnd", "0"), 16)
    stat = process.stat()
    return bool(pending >> (signal.SIGKILL - 1) & 1) or stat is None or stat.exiting
