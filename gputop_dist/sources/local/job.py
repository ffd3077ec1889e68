"""The source of snapshots for a job on this host."""

import threading
import time
from collections.abc import Callable
from functools import partial

from gputop_dist.model.snapshot import Job, RankSample, Snapshot
from gputop_dist.probes.gpu.interface import GpuReader
from gputop_dist.probes.linux import launchers
from gputop_dist.probes.linux.exits import ExitWatcher
from gputop_dist.probes.linux.rank_logs import pipe_readers
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.lanes import Lane, run_all, wait_all
from gputop_dist.sources.local import ray_roster
from gputop_dist.sources.local.departed import Departed
from gputop_dist.sources.local.discovery import Target
from gputop_dist.sources.local.gaps import gaps
from gputop_dist.sources.local.host import HostProbe
from gputop_dist.sources.local.oom_kills import OomKills
from gputop_dist.sources.local.profiler import Profiler
from gputop_dist.sources.local.rank import RankProbe
from gputop_dist.sources.local.rank_stacks import Request
from gputop_dist.sources.local.roster import RAY, RankProcess, Roster
from gputop_dist.sources.local.stack_turns import StackTurns
from gputop_dist.sources.local.stacks.follower import StackFollower
from gputop_dist.sources.local.steadiness import Steadiness

_DEADLINE = 0.7
_PATIENT_DEADLINE = 4.0
"""For the first sample and for stacks that were asked for."""
_FIRST_MEASURE_SECONDS = 0.1
_HEAD_START_SECONDS = 0.3
_GPUS_PATIENCE = 1.5
_PORTS_DEADLINE = 0.1
"""An adapter's firmware may be slower. Its figures then go into the next sample."""
_DEATH_SETTLES_SECONDS = 1.0
_ROSTER_SECONDS = 30.0
_RAY_ROSTER_SECONDS = 3.0
"""A team of Ray's that was not seen beside ours is taken for its restart."""


class LocalJob:
    def __init__(self, processes: Processes, target: Target, gpus: GpuReader) -> None:
        self._processes = processes
        self._root = target.root
        self._roster = Roster(processes, target)
        self._host = HostProbe(target.root.started_at, gpus)
        self._probes: list[RankProbe] = []
        self._departed = Departed(processes, self._host.name)
        self._exits = ExitWatcher(self._read_survivors)
        self._exits.watch(target.root)
        self._oom_kills = OomKills(self._exits, self._host.log, target.root)
        self._roster_lane = Lane()
        self._profiler, self._steadiness = Profiler(), Steadiness()
        self._listed: list[RankProcess] | None = None
        self._listed_at = 0.0
        self._launcher_stack: StackFollower | None = None
        self._attempt = 0
        self._beginning = Lane()
        self._has_begun = self._sampled = False
        self._measured_at = 0.0
        self._stack_turns = StackTurns(lambda process: processes.all(self._under(process)))
        self._requested: Request | None = None

    @property
    def gpus(self) -> GpuReader:
        return self._host.gpus

    def request_stacks(self, native: bool = False) -> None:
        self._requested = "native" if native else "python"

    def request_history(self, ranks: frozenset[int]) -> None:
        self._stack_turns.focus = ranks

    def request_profile(self) -> None:
        self._profiler.is_requested = True

    def begin(self) -> None:
        """Start on the first sample, so that the caller can load while CPU time is measured."""
        self._beginning.start(self._first_look)
        self._has_begun = True
        self._beginning.wait(_HEAD_START_SECONDS)

    def _first_look(self) -> None:
        self._look(_PATIENT_DEADLINE)
        self._host.follow(self._probes, _DEADLINE)
        self._host.read_memory(self._member())
        self._on_ranks(self._read_resources, _PATIENT_DEADLINE)
        self._measured_at = time.monotonic()

    def _look(self, deadline: float) -> None:
        # A death is reported before the ranks of a restart take the dead ones' places.
        if not self._note_deaths():
            self._update_roster(deadline)
        self._on_ranks(RankProbe.read_collectives, deadline)

    def sample(self) -> Snapshot:
        first, self._sampled = not self._sampled, True
        requested, self._requested = self._requested, None
        deadline = _PATIENT_DEADLINE if first or requested else _DEADLINE
        if not first:
            self._look(deadline)
        elif self._has_begun:
            self._beginning.wait(threading.TIMEOUT_MAX)
        else:
            self._first_look()
        live = self._live()
        is_steady = bool(live) and self._steadiness.after_look(live[0].sample)
        self._profiler.follow([probe.profile for probe in live], is_steady)
        stack_tasks = self._stack_turns.tasks(live, requested, first)
        if first and stack_tasks:
            self._on_ranks(RankProbe.read_collectives, deadline)  # The second look is a deep one.
        run_all(stack_tasks, deadline)
        if first:
            self._host.gpus.wait_for_figures(_GPUS_PATIENCE)
            self._host.refresh_gpus()
            self._profiler.has_looked.wait(_DEADLINE if self._live() else 0.0)
            time.sleep(max(0.0, self._measured_at + _FIRST_MEASURE_SECONDS - time.monotonic()))
        # A stack is evidence only if the rank stood still both before and after it was taken.
        elsewhere = [probe for probe in self._live() if probe.has_new_stack]
        run_all(((probe.lane, probe.read_collectives) for probe in elsewhere), deadline)
        self._on_ranks(self._read_resources, deadline)
        for probe in self._live():
            probe.take_profile(at_once=self._profiler.is_requested)
        self._host.follow(self._probes, _DEADLINE if first else _PORTS_DEADLINE)
        self._note_deaths()
        if self._exits.exit_of(self._root):
            # The parent of spawned ranks prints their exception, as the last thing that it does.
            run_all(((probe.lane, probe.read_last_words) for probe in self._probes), _DEADLINE)
        self._note_oom_kills()
        return self._snapshot()

    def close(self) -> None:
        self._profiler.close()
        for probe in self._probes:
            probe.close()
        self._exits.close()
        self._host.close()

    def _live(self) -> list[RankProbe]:
        return [probe for probe in self._probes if not probe.sample.exit]

    def _dead(self) -> list[RankProbe]:
        return [probe for probe in self._probes if probe.sample.exit]

    def _member(self) -> Process:
        return next((probe.process for probe in self._live()), self._root)

    def _on_ranks(self, task: Callable[[RankProbe], None], deadline: float) -> None:
        run_all(((probe.lane, partial(task, probe)) for probe in self._live()), deadline)

    def _under(self, process: Process) -> list[int]:
        ranks = frozenset(other.process.pid for other in self._probes)
        return self._processes.table.tree(process.pid, without=ranks)[1:]

    def _read_resources(self, probe: RankProbe) -> None:
        workers = self._under(probe.process)
        probe.stacks.forget_workers(workers)
        self._exits.watch_threads(probe.process)
        probe.children = self._processes.all(workers)
        for child in probe.children:
            self._exits.watch_child(child)
        held = sum(other.sample.workers_memory or 0 for other in self._live())
        probe.read_resources(workers, is_crowded=held > self._host.room)

    def _update_roster(self, deadline: float) -> None:
        run_all([(self._roster_lane, self._list_ranks)], deadline)
        members, self._listed = self._listed, None
        if members is None:
            return
        known = {probe.process: probe for probe in self._probes}
        dead = self._dead()
        # One that has died since `_note_deaths` is not listed, and is yet to be reported.
        dying = [p for p in self._live() if not p.process.is_alive()]
        members = [member for member in members if member.process.is_alive()]
        if {member.rank for member in members} & {probe.sample.rank for probe in dying}:
            return
        if {member.rank for member in members} & {probe.sample.rank for probe in dead}:
            self._attempt += 1
            self._departed = Departed(self._processes, self._host.name)
            dead = []
        readers = pipe_readers(self._processes.table.pids())
        probes = [known.get(m.process) or RankProbe(m, self._host.name, readers) for m in members]
        for probe, member in zip(probes, members, strict=True):
            probe.member = member
            self._exits.watch(probe.process)
            self._oom_kills.follow(probe.process, member.rank, ())
        probes += dead + [probe for probe in dying if probe not in probes]
        for probe in set(self._probes) - set(probes):
            if probe.process is not self._root:
                self._exits.forget(probe.process)
            probe.close()
        self._probes = sorted(probes, key=lambda probe: probe.member.rank)

    def _list_ranks(self) -> None:
        self._processes.refresh()
        now = time.monotonic()
        pause = _RAY_ROSTER_SECONDS if self._roster.style == RAY else _ROSTER_SECONDS
        if self._is_complete() and now - self._listed_at < pause:
            return
        dead = [probe.process for probe in self._dead()]
        members = self._roster.ranks([probe.process for probe in self._live()], dead)
        self._listed, self._listed_at = members, now
        launcher = self._roster.launcher
        if members or dead or launcher.launcher not in launchers.ELASTIC:
            self._launcher_stack = None
            return
        follower = self._launcher_stack = self._launcher_stack or StackFollower(launcher)
        if time.time() - follower.tried_at > min(10.0, (time.time() - launcher.started_at) / 10):
            follower.look()

    def _is_complete(self) -> bool:
        """Whether every rank that is expected here is known for certain, and alive."""
        if not self._probes or not all(
            p.member.certain and not p.sample.exit for p in self._probes
        ):
            return False
        claim = self._probes[0].process.claim
        expected = (claim.local_world_size if claim else None) or self._world_size()
        return len(self._probes) >= (expected or 0)

    def _read_survivors(self) -> None:
        """Their last entries may show why a rank has just died, and are gone in a moment."""
        for probe in self._live():
            probe.lane.start(probe.read_collectives)

    def _note_oom_kills(self) -> None:
        for probe in self._live():
            self._oom_kills.follow(probe.process, probe.member.rank, probe.children)
        dead = self._dead()
        self._oom_kills.update({p.process for p in dead if p.sample.exit and p.sample.exit.chain})
        for probe in dead:
            probe.mark_oom_killed(self._oom_kills.ended(probe.process))

    def _note_deaths(self) -> bool:
        live = self._live()
        if not any(self._exits.exit_of(probe.process) for probe in live):
            return False
        # The first to fail is not always the first to be gone, so let the others follow.
        self._exits.wait_for([probe.process for probe in live], _DEATH_SETTLES_SECONDS)
        wait_all((probe.lane for probe in live), _DEADLINE)
        ended = [(probe, e) for probe in live if (e := self._exits.exit_of(probe.process))]
        for probe, exit in ended:
            probe.mark_exited(exit)
        run_all(((probe.lane, probe.read_last_words) for probe, _ in ended), _DEADLINE)
        return True

    def _world_size(self) -> int | None:
        sizes = [group.size for probe in self._probes for group in probe.sample.groups]
        if not sizes:
            calls = [t.call for probe in self._probes if (t := probe.sample.main_thread)]
            sizes = [call.world_size for call in calls if call and call.world_size]
        if not sizes:
            claims = [probe.process.claim for probe in self._probes]
            sizes = [claim.world_size for claim in claims if claim and claim.world_size]
        return max([*sizes, *(probe.member.rank + 1 for probe in self._probes)], default=None)

    def _snapshot(self) -> Snapshot:
        self._host.refresh_gpus()
        ranks = tuple(self._host.with_gpus(probe, at) for at, probe in enumerate(self._probes))
        if departed := self._departed.ranks(self._probes, self._roster.launcher):
            ranks = tuple(sorted((*ranks, *departed), key=lambda sample: sample.rank))
        job = self._job(ranks)
        unavailable = gaps(self._probes, job.pid or self._root.pid)
        unavailable += self._host.gaps(self._probes, (job.world_size or 0) > len(ranks))
        if job.launcher == RAY and not ranks:
            unavailable.append(ray_roster.NO_WORKER)
        host = self._host.sample(self._member(), ranks, self._oom_kills.others)
        return Snapshot(time.time(), job, ranks, (host,), tuple(unavailable))

    def _job(self, ranks: tuple[RankSample, ...]) -> Job:
        launcher = self._roster.launcher
        member = self._probes[0].process if self._probes else launcher
        root_exit = self._exits.exit_of(self._root)
        has_ended = root_exit is not None and all(rank.exit for rank in ranks)
        return Job(
            pid=launcher.pid,
            launcher=self._roster.style,
            script=self._roster.script(member),
            world_size=self._world_size(),
            launched_size=member.claim.world_size if member.claim else None,
            restarts=launchers.number(member.environment, "TORCHELASTIC_RESTART_COUNT") or 0,
            attempt=self._attempt,
            started_at=(member if launcher.is_raylet else launcher).started_at,
            launcher_stack=self._launcher_stack.stack if self._launcher_stack else None,
            ended=has_ended or (self._root.is_raylet and ray_roster.has_ended(ranks)),
            exit_code=root_exit.code if root_exit else None,
            command=self._roster.command(member),
        )
