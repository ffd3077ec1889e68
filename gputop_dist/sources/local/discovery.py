"""From any pid in or above a job to the job, and the list of all jobs on this host."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from gputop_dist.errors import Denied, UserError
from gputop_dist.probes.linux import launchers, permissions, procfs
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local import ray_teams

_YOUNG_SECONDS = 10.0
_LIST_REMEDY = "run `gputop-dist` alone to list the torch jobs on this host"


class Target(NamedTuple):
    root: Process
    rendezvous: str | None = None
    """Set for ranks that were started one by one, and have only this in common."""
    team: ray_teams.Team | None = None
    """Set for Ray's workers. The root is then their driver, or else their raylet."""

    @property
    def pid(self) -> int:
        """One that stands for this job alone."""
        return self.team.workers[0].pid if self.team else self.root.pid


def find_job(processes: Processes, pid: int) -> Target:
    """The one job that `pid` is part of, or is a wrapper above."""
    thread_group = procfs.read_table(f"/proc/{pid}/status").get("Tgid")
    process = processes.get(int(thread_group) if thread_group else None)
    if process is None:
        raise UserError(f"there is no process {pid}", _LIST_REMEDY)
    while not (targets := _jobs_at(processes, process)):
        family = processes.all(processes.table.tree(process.pid))
        if denied := next((p for p in family if p.denied and p.is_python), None):
            raise _denial(denied, process)
        young = any(_may_become_a_job(p) for p in family if p.is_python or p is process)
        if not young or not process.is_alive():
            raise UserError(f"process {pid} ({process.name}) is not a torch job", _LIST_REMEDY)
        time.sleep(0.1)  # It was only just started, and may be about to import torch.
        processes.refresh()
        for member in family:
            member.identify()
    if len(targets) > 1:
        listed = ", ".join(str(target.pid) for target in targets)
        raise UserError(f"{len(targets)} jobs run under process {pid}", f"give one of {listed}")
    root = targets[0].root
    if root.denied and root.launcher != "srun":
        raise _denial(root, root)
    return targets[0]


def raise_if_denied(processes: Processes) -> None:
    """For where no job was found. On a host, unlike in a pod, some Python is always another's."""
    if permissions.is_in_a_pod():
        for process in processes.all(processes.table.pids()):
            if process.denied and process.is_python:
                raise _denial(process, process)


def _may_become_a_job(process: Process) -> bool:
    patient = process.is_python or process.name.endswith("sh")
    age = time.time() - process.started_at
    return process.pid != os.getpid() and age < (_YOUNG_SECONDS if patient else 1.0)


def _denial(process: Process, job: Process) -> UserError:
    found = permissions.restriction(process.pid, job.pid)
    return Denied(f"the job cannot be read: {found.reason}", found.remedy)


def _jobs_at(processes: Processes, process: Process) -> list[Target]:
    own = _target_of(processes, process)
    for member in dict.fromkeys((process, own.root)):
        if in_ray := _ray_jobs_at(processes, member):
            return in_ray
    if own.root is not process or own.rendezvous:
        if any(map(_is_torch, processes.all(processes.table.tree(own.root.pid)))):
            return [own]
        return []
    below = find_jobs(processes, processes.table.tree(process.pid))
    # A script that imports torch only to start torchrun is a wrapper.
    launched = [target for target in below if target.root is not process and target.root.launcher]
    if launched and not process.launcher:
        return launched
    return [own] if own in below else below


def _ray_jobs_at(processes: Processes, process: Process) -> list[Target]:
    if driving := ray_teams.only_drives(process):
        teams = ray_teams.teams_of(processes, driving)
        return [Target(process, team=team) for team in teams] or [Target(process)]
    is_rays = process.is_raylet or process.is_ray_worker
    raylet = ray_teams.raylet_above(processes, process) if is_rays else None
    teams = ray_teams.teams_under(processes, raylet) if raylet else []
    return [
        Target(ray_teams.driver_of(processes, team) or team.raylet, team=team)
        for team in teams
        if process is raylet or process in team.workers
    ]


def find_jobs(processes: Processes, pids: Iterable[int] | None = None) -> list[Target]:
    found: dict[object, Target] = {}
    raylets: dict[Process | None, None] = {}
    for process in processes.all(processes.table.pids() if pids is None else pids):
        if process.pid != os.getpid() and _is_torch(process):
            target = _target_of(processes, process)
            if target.root.is_ray_worker:
                raylets[ray_teams.raylet_above(processes, target.root)] = None
            else:
                key = (target.rendezvous, network_of(process)) if target.rendezvous else target.root
                found.setdefault(key, target)
    for raylet in filter(None, raylets):
        for target in _ray_jobs_at(processes, raylet):
            found.pop(target.root, None)  # A driver that has imported torch is no job of its own.
            found[target.pid] = target
    roots = {target.root.pid for target in found.values()}
    # deepspeed's outer process only starts its inner one.
    outer = {processes.table.parent(t.root.pid) for t in found.values() if t.root.launcher} & roots
    return [t for t in found.values() if not (t.root.launcher and t.root.pid in outer)]


def without_wrappers(processes: Processes, targets: list[Target]) -> list[Target]:
    """A script that imports torch only to start torchrun is no job of its own."""
    roots = (target.root.pid for target in targets if target.root.launcher)
    above = {pid for root in roots for pid in processes.table.ancestors(root)}
    return [t for t in targets if t.team or t.root.launcher or t.root.pid not in above]


def network_of(process: Process) -> str:
    """The same address in another network namespace is another rendezvous."""
    return procfs.link(f"/proc/{process.pid}/ns/net")


def _is_torch(process: Process) -> bool:
    return process.launcher in launchers.ELASTIC or process.has_torch()


def _target_of(processes: Processes, process: Process) -> Target:
    top = process
    for parent in processes.all(processes.table.ancestors(process.pid)):
        if (top.launcher and not top.is_loader_worker) or not _started_as_part(top, parent):
            break
        top = parent
    by_hand = not top.launcher and top.claim is not None and (top.claim.world_size or 0) > 1
    return Target(top, top.rendezvous if by_hand else None)


def _started_as_part(child: Process, parent: Process) -> bool:
    """Whether `parent` belongs to the same job as its `child`."""
    if parent.launcher:
        return parent.launcher != "srun" or child.claim is not None
    if child.is_ray_worker:
        return parent.is_ray_worker
    if parent.claim is not None and child.claim in (parent.claim, None):
        return True
    if not parent.is_python:
        return False
    if child.command == parent.command or child.is_loader_worker:
        return True
    if child.claim is not None:
        return child.claim.lightning
    if any("from multiprocessing." in word for word in child.command):
        return True
    # A spawned rank that has changed its title.
    state = child.collectives() if not any(child.command[1:]) else None
    return state is not None and any(group.size > 1 for group in state.groups)
