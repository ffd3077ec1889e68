"""Tells a job's ranks from its launchers, wrappers and workers."""

import itertools
import shlex
import time
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from gputop_dist.model.excerpts import shortened
from gputop_dist.model.secrets.masking import masked
from gputop_dist.probes.linux.launchers import script_of
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.discovery import Target, network_of
from gputop_dist.sources.local.exterior import has_joined_a_group
from gputop_dist.sources.local.ray_roster import RayRoster
from gputop_dist.sources.local.stacks.follower import StackFollower

RAY = "ray"
_STACK_PAUSE = 2.0
_MOST_STACK_LOOKS = 20
_LONGEST_COMMAND = 2000


class RankProcess(NamedTuple):
    rank: int
    process: Process
    certain: bool
    """The process's own registry of groups gives this rank."""
    inferred: bool = False


class Roster:
    def __init__(self, processes: Processes, target: Target) -> None:
        self._processes = processes
        self._target = target
        self._network = network_of(target.root)
        self._followers: dict[Process, tuple[StackFollower, int]] = {}
        self._guessed: dict[Process, int] = {}
        self._ray = RayRoster(processes, target.team)
        self.launcher = target.root
        self.style = self._plain_style = "python" if target.root.is_python else target.root.name
        """The launcher's name, or how the ranks were started where there is none."""

    def ranks(self, current: Collection[Process], dead: Collection[Process]) -> list[RankProcess]:
        """The ranks now. `current` stay in view even if their launcher has gone."""
        family = [] if self._ray.has_team else self._family(current, dead)
        for process in family:
            process.identify()
        if self._ray.has_team or self._ray.find_driver(family):
            self.launcher, self.style = self._ray.driver or self.launcher, RAY
            return self._in_ray(self._ray.workers())
        if self.style == RAY:  # The driver has begun to train by itself.
            self.launcher, self.style = self._target.root, self._plain_style
        launcher = next((p for p in reversed(family) if self._leads(p)), None)
        if launcher and launcher.launcher:
            self.launcher, self.style = launcher, launcher.launcher
        pythons = [p for p in family if p.is_python and not p.launcher and not p.is_loader_worker]
        # What a dead rank leaves behind, such as its wrapper, is no new rank.
        pythons = [p for p in pythons if p in current or not self._outlived(p, dead)]
        members = self._numbered(self._of_one_job(pythons))
        members += self._unnumbered(pythons, members, launcher)
        return sorted(members, key=lambda member: member.rank)

    def script(self, member: Process) -> str:
        """A worker of Ray's has only a title, which says more than its raylet's command does."""
        own, launchers_own = script_of(member.command), script_of(self.launcher.command)
        if self.style == RAY:
            return member.secrets.masked(own if self.launcher.is_raylet else launchers_own)
        return member.secrets.masked(own if member.claim else launchers_own or own)

    def command(self, member: Process) -> str:
        """A raylet's command line is Ray's own, and says nothing of the job."""
        source = member if self.launcher.is_raylet else self.launcher
        known = source.secrets.values | member.secrets.values
        return _masked_command(tuple(source.command), known)

    def _in_ray(self, workers: list[Process]) -> list[RankProcess]:
        if any(worker.is_unreadable for worker in workers):
            return [RankProcess(at, p, False, inferred=True) for at, p in enumerate(workers)]
        return sorted(self._numbered(workers), key=lambda member: member.rank)

    def _leads(self, process: Process) -> bool:
        """A launcher's child looks like a launcher between its fork and its exec."""
        parent = self._processes.get(self._processes.table.parent(process.pid))
        return bool(process.launcher) and not (parent and parent.command == process.command)

    def _family(self, current: Collection[Process], dead: Collection[Process]) -> list[Process]:
        processes, target = self._processes, self._target
        roots = [process.pid for process in (target.root, *current) if process.is_alive()]
        if target.rendezvous:
            roots += [
                process.pid
                for process in processes.all(processes.table.pids())
                if process.rendezvous == target.rendezvous
                and process.claim
                and network_of(process) == self._network
            ]
        without = frozenset(process.pid for process in dead if process.stat())
        pids = dict.fromkeys(pid for root in roots for pid in processes.table.tree(root, without))
        return [p for p in processes.all(pids) if p.pid not in without and p.is_alive()]

    def _outlived(self, process: Process, dead: Collection[Process]) -> bool:
        return any(process.start_ticks <= other.start_ticks for other in dead)

    def _of_one_job(self, pythons: list[Process]) -> list[Process]:
        """A script under `run` may start two jobs at once. The first is the one that is shown."""
        first = next((p.rendezvous for p in pythons if p.claim and p.rendezvous), None)
        return [p for p in pythons if not (p.claim and p.rendezvous) or p.rendezvous == first]

    def _numbered(self, pythons: list[Process]) -> list[RankProcess]:
        best: dict[int, RankProcess] = {}
        for process in pythons:
            state = process.collectives()
            own = state.rank if state else None
            rank = process.claim.rank if own is None and process.claim else own
            if rank is None:
                continue
            # A forked worker has a copy of its rank's registry, so the topmost of equals wins.
            member = RankProcess(rank, process, certain=own is not None)
            if rank not in best or _merit(member) > _merit(best[rank]):
                best[rank] = member
        members = list(best.values())
        return [s for s in members if s.certain or not any(self._inherits(s, o) for o in members)]

    def _inherits(self, member: RankProcess, other: RankProcess) -> bool:
        """Whether `member` has its number only because it is above or below the real rank."""
        if member is other or member.process.claim != other.process.claim:
            return False
        above = self._processes.table.ancestors
        return other.process.pid in above(member.process.pid) or (
            member.process.pid in above(other.process.pid)
        )

    def _unnumbered(
        self, pythons: list[Process], members: list[RankProcess], launcher: Process | None
    ) -> list[RankProcess]:
        """Ranks that neither a registry nor an environment names."""
        table = self._processes.table
        numbered = {member.process.pid for member in members}
        loose = [
            process
            for process in pythons
            if process.pid not in numbered and numbered.isdisjoint(table.ancestors(process.pid))
        ]
        taken = {member.rank for member in members}
        if any(member.process.claim and member.process.claim.lightning for member in members):
            self.style = "lightning"
            parents = {table.parent(pid) for pid in numbered}
            first = [p for p in loose if p.pid in parents and 0 not in taken and 1 in taken]
            return [RankProcess(0, process, certain=False) for process in first[:1]]
        wishes = {p: wish for p in loose if (wish := self._rank_in_stack(p)) is not None}
        if not (wishes or members or launcher):
            wishes = self._guessed_among(loose)
        if launcher:
            # Their titles were changed, or their environments cannot be read.
            children = [p for p in loose if table.parent(p.pid) == launcher.pid and not p.claim]
            wishes = {p: wishes.get(p, at) for at, p in enumerate(children) if _hides(p)} | wishes
        elif wishes or any(not member.process.claim for member in members if len(members) > 1):
            self.style = "spawn"
        if not wishes and not members and not launcher:
            alone = [p for p in loose if p.has_torch() or p is self._target.root]
            return [RankProcess(0, process, certain=False) for process in alone[:1]]
        extra = []
        for process, wish in wishes.items():
            if wishes.keys().isdisjoint(self._processes.all(table.ancestors(process.pid))):
                wanted = itertools.chain([wish], itertools.count())
                rank = next(rank for rank in wanted if rank not in taken)
                taken.add(rank)
                extra.append(RankProcess(rank, process, certain=False, inferred=True))
        return extra

    def _guessed_among(self, loose: list[Process]) -> dict[Process, int]:
        """Number the spawned processes that may not be read. Their threads show them to be ranks.

        A number stays with its process, so that none moves up when another dies.
        """
        if self._guessed.keys().isdisjoint(loose):
            self._guessed = {}
        joined = [p for p in loose if p.memory_denied and p not in self._guessed]
        joined = list(filter(has_joined_a_group, joined))
        if self._guessed or len(joined) > 1:
            self._guessed |= {p: at for at, p in enumerate(joined, len(self._guessed))}
        return {process: rank for process, rank in self._guessed.items() if process in loose}

    def _rank_in_stack(self, process: Process) -> int | None:
        """A spawned process is told its rank by an argument."""
        if process is self._target.root or process.claim or not process.has_torch():
            return None
        follower, looks = self._followers.get(process) or (StackFollower(process), 0)
        if looks < _MOST_STACK_LOOKS and time.time() - follower.tried_at > _STACK_PAUSE * looks:
            follower.look()
            self._followers = {p: f for p, f in self._followers.items() if p.is_alive()}
            self._followers[process] = follower, looks + 1
        main = follower.stack.main if follower.stack else None
        if main and main.call and main.call.rank is not None:
            return main.call.rank
        return follower.spawned.process_index if follower.spawned else None


def _merit(member: RankProcess) -> tuple[bool, bool]:
    return member.certain, member.process.has_torch()


def _hides(process: Process) -> bool:
    return process.denied or (not process.environment and process.has_torch())


@lru_cache(maxsize=4)
def _masked_command(words: tuple[str, ...], known: frozenset[str]) -> str:
    """Each word is masked by itself too, as quoting can hide a secret's value from the whole."""
    line = shlex.join(masked(word, values=known) for word in words)
    return shortened(masked(line, values=known), _LONGEST_COMMAND)
