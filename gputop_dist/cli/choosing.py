"""From the command line to the source of one job, asking the user where there are several."""

import argparse
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputop_dist.cli import leaving
from gputop_dist.cli.output import ReaderGone, has_terminal, is_ascii, write_lines
from gputop_dist.errors import UserError
from gputop_dist.probes.gpu.vendors import open_gpus
from gputop_dist.sources.source import Source

if TYPE_CHECKING:
    from gputop_dist.sources.remote.transport import Transport


def open_source(
    options: argparse.Namespace, interval: float, is_lasting: bool = False
) -> Source | None:
    """None if the jobs were only listed, or the user chose none.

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

        pid = options.pid or _local_choice(options)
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
    from gputop_dist.tui.picker import Picker

    picker = Picker(lines, is_ascii(options))
    with leaving.screen(picker.leave):
        return picker.run_to_end()


def _local_choice(options: argparse.Namespace) -> int | None:
    from gputop_dist.probes.process import Processes
    from gputop_dist.sources.local.listing import list_jobs

    jobs = list_jobs(Processes())
    if not jobs:
        remedy = "start one, try `gputop-dist demo`, or use sudo to see other users' jobs"
        raise UserError("no torch job is running on this host", remedy)
    if len(jobs) == 1:
        return jobs[0].pid
    lines = [f"{job.pid:<8} {job.description}" for job in jobs]
    if has_terminal():
        chosen = _pick(options, lines)
        return None if chosen is None else jobs[chosen].pid
    if options.module in ("dump", "profile") or options.json or options.once or options.follow:
        pids = ", ".join(str(job.pid) for job in jobs)
        raise UserError(f"{len(jobs)} torch jobs run on this host", f"give one of the pids {pids}")
    with contextlib.suppress(ReaderGone):
        write_lines([[(line, "")] for line in ("PID      JOB", *lines)], is_ascii(options))
    return None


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
