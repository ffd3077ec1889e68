"""Who runs what on this host, from the process table alone."""

import os
from collections.abc import Collection
from typing import NamedTuple

from gputop_dist.model.board import Bystander, ListedJob
from gputop_dist.probes.linux import launchers, permissions, procfs
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.discovery import Target, find_jobs, without_wrappers
from gputop_dist.sources.local.listing import world_size_of
from gputop_dist.sources.local.orphans import has_lost_its_launcher
from gputop_dist.sources.local.roster import Roster


class Census(NamedTuple):
    jobs: list[ListedJob]
    bystanders: list[Bystander]


def take_census(gpu_holders: Collection[int]) -> Census:
    """The table is read anew each time, as a kept one would miss an exec and an adoption."""
    processes = Processes()
    jobs = [_listed(processes, own) for own in without_wrappers(processes, find_jobs(processes))]
    others = set(gpu_holders).difference([os.getpid()], *(job.family for job in jobs))
    return Census(jobs, [_bystander(processes, own) for own in processes.all(sorted(others))])


def _listed(processes: Processes, target: Target) -> ListedJob:
    roster = Roster(processes, target)
    ranks = [member.process for member in roster.ranks((), ())]
    # Ray's daemon is above the workers of all its jobs.
    tops = ranks if target.root.is_raylet else [target.root, *ranks]
    first = next(iter(ranks), target.root)
    main = first if roster.launcher.is_raylet else roster.launcher
    folder = procfs.link(f"/proc/{main.pid}/cwd")
    return ListedJob(
        pid=target.pid,
        user=permissions.owner_of(first.pid),
        launcher=roster.style,
        script=roster.script(first),
        folder=first.secrets.masked(folder) or None,
        started_at=main.started_at,
        world_size=world_size_of(ranks) or _announced_size(main) or None,
        members=frozenset(process.pid for process in tops),
        family=frozenset(pid for top in tops for pid in processes.table.tree(top.pid)),
        memory=sum(stat.rss for process in ranks if (stat := process.stat())),
        has_lost_its_launcher=not main.launcher
        and any(has_lost_its_launcher(processes, process) for process in ranks),
    )


def _announced_size(launcher: Process) -> int:
    """Anyone may read a launcher's command line, and not its ranks' variables."""
    names = {"--nproc-per-node": "", "--nnodes": "1"}
    each, nodes = (launchers.option(launcher.command, n) or usual for n, usual in names.items())
    is_plain = all(own.isdecimal() and len(own) < 8 for own in (each, nodes))
    return int(each) * int(nodes) if is_plain else 0


def _bystander(processes: Processes, process: Process) -> Bystander:
    script = launchers.script_of(process.command) if process.is_python else ""
    name = process.name if script in ("", "python -c") else script
    is_left = has_lost_its_launcher(processes, process)
    return Bystander(process.pid, permissions.owner_of(process.pid), name, is_left)
