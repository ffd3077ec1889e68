"""From the command line to the source of one job, asking the user where there are several."""

import argparse
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputop_dist.cli import leaving
from gputop_dist.cli.output import has_terminal, is_ascii
from gputop_dist.errors import UserError
from gputop_dist.probes.gpu.vendors import open_gpus
from gputop_dist.sources.source import Source

if TYPE_CHECKING:
    from gputop_dist.sources.remote.transport import Transport


def open_source(
    options: argparse.Namespace, interval: float, is_lasting: bool = False
) -> Source | None:
    """None if the user chose none.

    A watch that `is_lasting` may begin before a scheduler's job has any rank.
    """
    if options.is_remote:
        return _remote(options, interval, is_lasting)
    # The reader of GPUs starts while we look for the job.
    gpus = open_gpus(interval)
    try:
        from gputop_dist.probes.process import Processes
        from gputop_dist.sources.local.discovery import find_job
        from gputop_dist.sources.local.job import LocalJob

        pid = options.pid or _local_choice(options, interval)
        if pid is not None:
            processes = Processes()
            job = LocalJob(processes, find_job(processes, pid), gpus)
            job.begin()
            return job
    except BaseException:
        gpus.close()
        raise
    gpus.close()
    return None


def _pick(options: argparse.Namespace, lines: Sequence[str]) -> int | None:
    from gputop_dist.cli.full_screen import full_screen
    from gputop_dist.tui.picker import Picker

    picker = Picker(lines, is_ascii(options))
    with full_screen([], is_ascii(options)), leaving.screen(picker.leave):
        return picker.run_to_end()


def local_jobs() -> list[int]:
    """Return the pid of each. There is at least one."""
    from gputop_dist.probes.process import Processes
    from gputop_dist.sources.local.discovery import find_jobs, raise_if_denied, without_wrappers

    processes = Processes()
    if targets := without_wrappers(processes, find_jobs(processes)):
        return [target.pid for target in targets]
    raise_if_denied(processes)
    remedy = "start one, try `gputop-dist demo`, or use sudo to see other users' jobs"
    raise UserError("no torch job is running on this host", remedy)


def _local_choice(options: argparse.Namespace, interval: float) -> int | None:
    pids = local_jobs()
    if len(pids) == 1:
        return pids[0]
    if not has_terminal():
        remedy = f"give one of the pids {', '.join(map(str, pids))}, which `gputop-dist jobs` lists"
        raise UserError(f"{len(pids)} torch jobs run on this host", remedy)
    from gputop_dist.cli.overview import choose

    return choose(options, interval)


def _transport(options: argparse.Namespace) -> "Transport":
    if options.kube is not None:
        from gputop_dist.sources.remote.kube.transport import Kube

        return Kube(options.kube, options.namespace)
    if options.slurm is not None:
        from gputop_dist.sources.remote.slurm.transport import Slurm

        return Slurm(options.slurm)
    from gputop_dist.sources.remote.ssh import Ssh

    return Ssh(options.hosts)


def _remote(options: argparse.Namespace, interval: float, is_lasting: bool) -> Source | None:
    from gputop_dist.sources.remote.cluster import Cluster

    with contextlib.ExitStack() as unless_chosen:
        cluster = Cluster(_transport(options), options.remote_command, interval)
        unless_chosen.callback(cluster.close)
        found = cluster.find_jobs(may_wait=is_lasting and options.job is None)
        if not found:
            unless_chosen.pop_all()
            return cluster
        choices = [choice for choice in found if options.job in (None, choice.key)]
        chosen: int | None = 0
        if len(choices) > 1 and has_terminal():
            chosen = _pick(options, [f"{choice.key}  {choice.description}" for choice in choices])
        elif len(choices) != 1:
            listed = "; ".join(f"{choice.key} ({choice.description})" for choice in found[:12])
            problem = f"{len(choices)} jobs run there" if choices else f"no job is {options.job}"
            raise UserError(problem, f"give --job with one of: {listed}")
        if chosen is None:
            return None
        cluster.choose(choices[chosen].key)
        unless_chosen.pop_all()
        return cluster
