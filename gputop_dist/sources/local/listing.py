"""Describes the torch jobs on this host, for a person or another host to choose from."""

import os
import time
from collections import ChainMap
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.model.wording import duration
from gputop_dist.probes.linux import launchers
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.discovery import Target, find_jobs
from gputop_dist.sources.local.roster import Roster

_LOOPBACK = ("127.", "localhost:", "::1:", "[::1]")


class Listing(NamedTuple):
    pid: int
    launcher: str
    script: str
    ranks: int
    started_at: float
    key: str
    """What the parts of one job on several hosts have in common."""
    variables: dict[str, str]
    """Those that we read, of its first rank that has each, or else of its launcher."""

    @property
    def description(self) -> str:
        count = f"{self.ranks} rank{'' if self.ranks == 1 else 's'}"
        return (
            f"{self.launcher} {self.script}, {count}, up {duration(time.time() - self.started_at)}"
        )


def list_jobs(processes: Processes) -> list[Listing]:
    return [_listing(processes, target) for target in find_jobs(processes)]


def _listing(processes: Processes, target: Target) -> Listing:
    roster = Roster(processes, target)
    members = [rank.process for rank in roster.ranks((), ())]
    root = target.root
    script = "" if root.is_raylet else launchers.script_of(root.command)
    script = script or next((launchers.script_of(member.command) for member in members), "")
    variables = dict(ChainMap(*(process.environment for process in (*members, root))))
    key = _key(target, members, script, variables.get("SLURM_JOB_ID"))
    return Listing(target.pid, roster.style, script, len(members), root.started_at, key, variables)


def _key(target: Target, members: Sequence[Process], script: str, slurm_job: str | None) -> str:
    address = next((member.rendezvous for member in members if member.rendezvous), None)
    if not members:
        command = target.root.command
        host, port = (launchers.option(command, f"--master-{x}") for x in ("addr", "port"))
        static = f"{host}:{port or 29500}" if host else None
        address = launchers.option(command, "--rdzv-endpoint") or static
    sizes = [member.claim.world_size or 0 for member in members if member.claim]
    states = (member.c10d(with_history=False) for member in members[:1])
    sizes += [group.size for state in states if state for group in state.groups]
    has_other_parts = not members or max(sizes, default=0) > len(members)
    if has_other_parts and address and not address.startswith(_LOOPBACK):
        return address
    if has_other_parts and members:
        # The address was set inside the script, or the first node calls itself localhost.
        return (
            f"slurm-{slurm_job}"
            if slurm_job and not address
            else address or f"{script}/{max(sizes)}"
        )
    return f"{os.uname().nodename}/{target.pid}"
