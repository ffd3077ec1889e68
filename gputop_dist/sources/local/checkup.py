"""The checks that `doctor` makes of this host, and of a job on it."""

import contextlib
import os
import subprocess

from gputop_dist.errors import Denied, if_readable, raise_if_ours
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.probes.cpython import pyspy
from gputop_dist.probes.gpu import traps
from gputop_dist.probes.gpu.traps import Check
from gputop_dist.probes.gpu.vendors import gpus_of_this_host
from gputop_dist.probes.linux import permissions
from gputop_dist.probes.linux.host_memory import HostMemory, shared_memory
from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.process import Processes
from gputop_dist.probes.torch.image import read_image, torch_version
from gputop_dist.sources.local.discovery import find_job
from gputop_dist.sources.local.job import LocalJob

_TOPOLOGY_SECONDS = 10.0
_SIGHTS = {
    "ring": "its process groups and flight recorder can be read",
    "counters": "its process groups can be read",
}


def checkup(pid: int | None) -> list[Check]:
    with contextlib.ExitStack() as stack:
        reader = gpus_of_this_host(stack, 1.0, _TOPOLOGY_SECONDS)
        reader.wait_for_topology(_TOPOLOGY_SECONDS)
        snapshot, checks = None, [_permissions(), _py_spy()]
        if pid is not None:
            processes = Processes()
            try:
                job = LocalJob(processes, find_job(processes, pid), reader)
            except Denied as error:
                checks[0] = Check("permissions", "problem", error.problem, error.remedy)
            else:
                snapshot = stack.enter_context(contextlib.closing(job)).sample()
                checks, reader = _of_job(snapshot, checks[1]), job.gpus
                reader.wait_for_topology(_TOPOLOGY_SECONDS)
        readings, failure = reader.read()
        ranks = snapshot.ranks if snapshot else ()
        used = {use.index for rank in ranks for use in rank.gpus}
        gpus = [reading.gpu for reading in readings if not used or reading.gpu.index in used]
        if failure:
            checks.append(Check(reader.name, "problem", failure.reason, failure.remedy))
        else:
            cards = [reading.gpu for reading in readings if not reading.gpu.is_instance]
            names = ", ".join(dict.fromkeys(card.name for card in cards))
            detail = f"{len(cards)} GPUs" + (names and f": {names}")
            checks += [Check(reader.name, "ok", detail), traps.ecc_check(gpus)]
        member = next((rank.pid for rank in ranks if rank.pid), os.getpid())
        return [
            *checks,
            *traps.gpu_checks(gpus, reader),
            traps.shm_check(shared_memory(member)),
            traps.memory_check(HostMemory(member).read()),
        ]


def _permissions() -> Check:
    if not permissions.is_call_forbidden():
        if permissions.has_ptrace_capability() and permissions.yama_scope() < 3:
            return Check("permissions", "ok", "any process can be read")
        if permissions.yama_scope() == 0:
            return Check("permissions", "ok", "your own processes can be read")
    found = permissions.restriction(os.getpid(), "PID")
    return Check("permissions", "problem", found.reason, found.remedy)


def _py_spy() -> Check:
    program, remedy = pyspy.executable(), "run `pip install py-spy` beside gputop-dist"
    if program is None:
        return Check("py-spy", "problem", "py-spy was not found", remedy)
    try:
        version = subprocess.check_output(
            [program, "--version"], timeout=5, stderr=subprocess.STDOUT
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise_if_ours(error)
        return Check("py-spy", "problem", f"{program} does not run: {error}", remedy)
    return Check("py-spy", "ok", f"{version.decode(errors='replace').strip()[:40]} at {program}")


def _of_job(snapshot: Snapshot, py_spy: Check) -> list[Check]:
    gaps = {gap.source: gap for gap in snapshot.unavailable}
    if not snapshot.ranks:
        remedy = "run doctor again when it has"
        return [
            _permissions(),
            py_spy,
            Check("torch", "unknown", "the job has no rank yet", remedy),
        ]
    rank, version = snapshot.ranks[0], None
    with if_readable():
        image = read_image(ProcessMemory(rank.pid)) if rank.pid else None
        version = torch_version(rank.pid, image) if rank.pid and image else None
    name = f"torch {version}" if version else "torch"
    access = Check("permissions", "ok", "the job's memory can be read")
    torch = Check("torch", "ok", f"{name}: {_SIGHTS.get(rank.sight)}")
    if gap := gaps.get("memory"):
        access = Check("permissions", "problem", gap.reason, gap.remedy)
        torch = Check("torch", "unknown", f"{name}: its state cannot be read", "see permissions")
    elif gap := gaps.get("architecture") or gaps.get("groups") or gaps.get("recorder"):
        torch = Check("torch", "problem", f"{name}: {gap.reason}", gap.remedy)
    elif rank.sight not in _SIGHTS:
        torch = Check("torch", "unknown", "it is not loaded yet", "run doctor again in a moment")
    if (gap := gaps.get("stacks")) and py_spy.status == "ok":
        py_spy = Check(
            "py-spy", "problem", gap.reason, "upgrade py-spy, if the job's Python is new"
        )
    return [access, py_spy, torch]
