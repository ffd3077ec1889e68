"""Describes the torch jobs on this host, for a person or another host to choose from."""

import os
import time
from collections import ChainMap
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.model.secrets.masking import Fingerprint, masked
from gputop_dist.model.wording import duration
from gputop_dist.probes.linux import launchers
from gputop_dist.probes.process import Process, Processes
from gputop_dist.sources.local.discovery import Target, find_jobs, raise_if_denied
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
    is_whole: bool
    """It has no other parts."""
    master: str
    """The host at which its parts have met, if all of them call it the same."""
    variables: dict[str, str]
    """Those that we read, of its first rank that has each, or else of its launcher."""
    secrets: list[Fingerprint]

    @property
    def description(self) -> str:
        count = f"{self.ranks} rank{'' if self.ranks == 1 else 's'}"
        return (
            f"{self.launcher} {self.script}, {count}, up {duration(time.time() - self.started_at)}"
        )


def list_jobs(processes: Processes) -> list[Listing]:
    if not (targets := find_jobs(processes)):
        raise_if_denied(processes)
    return [_listing(processes, target) for target in targets]


def _listing(processes: Processes, target: Target) -> Listing:
    roster = Roster(processes, target)
    members = [rank.process for rank in roster.ranks((), ())]
    root = target.root
    script = roster.script(members[0] if members else roster.launcher)
    variables = dict(ChainMap(*(process.environment for process in (*members, root))))
    is_whole, address = _is_whole(root, members), _address(root, members)
    key = address or (f"slurm-{job}" if (job := variables.get("SLURM_JOB_ID")) else None)
    if is_whole or not (key or members):
        key = f"{os.uname().nodename}/{target.pid}"
    # With no address, the script sets it itself.
    key = key or f"{script}/{world_size_of(members)}"
    is_met = members and address and not address.startswith(_LOOPBACK)
    master = key if is_whole else key.rpartition(":")[0] if is_met else ""
    return Listing(
        target.pid, roster.style, script, len(members), root.started_at, key, is_whole, master,
        variables, sorted({mark for p in (root, *members) for mark in p.secrets.fingerprints()}),
    )  # fmt: skip


def _address(root: Process, members: Sequence[Process]) -> str | None:
    if members:
        return next((member.rendezvous for member in members if member.rendezvous), None)
    host, port = (_option(root, f"--master-{part}") for part in ("addr", "port"))
    return masked(_option(root, "--rdzv-endpoint") or "") or (
        f"{host}:{port or 29500}" if host else None
    )


def _is_whole(root: Process, members: Sequence[Process]) -> bool:
    if members:
        return world_size_of(members) <= len(members)
    if nodes := _option(root, "--nnodes"):
        return nodes in ("1", "1:1")
    # Other launchers take the number of nodes from a file.
    return root.launcher == "torchrun" or (_address(root, ()) or "").startswith(_LOOPBACK)


def world_size_of(members: Sequence[Process]) -> int:
    sizes = [member.claim.world_size or 0 for member in members if member.claim]
    states = (member.collectives() for member in members[:1])
    sizes += [group.size for state in states if state for group in state.groups]
    return max(sizes, default=0)


def _option(launcher: Process, name: str) -> str | None:
    """torchrun also takes each from a variable, which is how Kubeflow gives them."""
    variable = f"PET_{name.removeprefix('--').replace('-', '_').upper()}"
    return launchers.option(launcher.command, name) or launcher.environment.get(variable)
