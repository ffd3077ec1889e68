"""Says what cannot be read of a local job, why, and what to do about it."""

import os
from collections.abc import Sequence

from gputop_dist.model.collectives import START_UP_CALLS
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.wording import named
from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.linux import permissions, procfs
from gputop_dist.sources.local.rank import RankProbe

_RECORDER_REMEDY = (
    "start the job with `gputop-dist run`, or set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 "
    "(gloo records from torch 2.8)"
)
_MOST_LONE_PASSES = 64
"""A job may accumulate the gradients of this many passes before it first reduces them."""
_UPGRADE_REMEDY = "use torch 2.4 or later, or a newer gputop-dist"


def gaps(probes: Sequence[RankProbe], job_pid: int) -> list[Unavailable]:
    live = [probe for probe in probes if not probe.sample.exit]
    found = []
    if denied := [p for p in live if p.process.is_unreadable]:
        found.append(permissions.restriction(denied[0].process.pid, job_pid))
    readable = [probe for probe in live if probe not in denied and probe.process.image]
    if stuck := [probe.sample.rank for probe in readable if probe.lane.is_stuck]:
        reason = f"reading the memory of {named(stuck)} does not return"
        found.append(Unavailable("memory", reason, "look for blocked tasks in `dmesg`"))
    if not ARCHITECTURE.fits_torch_layouts:
        reason = f"torch's layouts on {os.uname().machine} are unknown, so only stacks are compared"
        remedy = "for sequence numbers, replay PyTorch's own dumps"
        found.append(Unavailable("architecture", reason, remedy))
    elif any(probe.sample.sight in ("none", "stacks") and probe.sample.looks for probe in readable):
        reason = "no process groups were found in this torch build, so only stacks are compared"
        found.append(Unavailable("groups", reason, _UPGRADE_REMEDY))
    elif any(probe.unknown_layout for probe in readable):
        reason = "this torch build's flight recorder has an unknown layout, so counters are used"
        found.append(Unavailable("recorder", reason, _UPGRADE_REMEDY))
    elif any(_counts_without_ring(probe) for probe in readable):
        reason = "the flight recorder is off, so there are no shapes, times or past call sites"
        found.append(Unavailable("recorder", reason, _RECORDER_REMEDY))
    if unread_calls := next(filter(None, map(_unread_collectives, readable)), None):
        reason = f"{unread_calls}, so the job is judged from its threads"
        remedy = "for sequence numbers and mismatches, make them through torch.distributed"
        found.append(Unavailable("collectives", reason, remedy))
    if readable and not procfs.tells_system_calls():
        reason = "this kernel, like gVisor's, does not tell what a thread sleeps in"
        found.append(Unavailable("kernel", reason, "for that, run the job on Linux's own"))
    if failed := [p for p in readable if p.stacks.own.problem and _has_no_fresh_stack(p)]:
        reason = f"{named(p.sample.rank for p in failed)}: {failed[0].stacks.own.problem}"
        remedy = f"run `{permissions.own_command(['doctor', str(job_pid)])}`"
        found.append(Unavailable("stacks", reason, remedy))
    if unread := [p.sample.rank for p in readable if p.profile.is_unreadable]:
        reason = (
            f"the Python of {named(unread)} is one that only py-spy reads, too slowly to sample"
        )
        remedy = "for time shares and progress, use CPython 3.10 to 3.15"
        found.append(Unavailable("profile", reason, remedy))
    return found


def _unread_collectives(probe: RankProbe) -> str | None:
    sample, process = probe.sample, probe.process
    if process.image and process.image.other_carriers:
        return (
            f"collectives that go through {' or '.join(process.image.other_carriers)} are not read"
        )
    claimed = process.claim.world_size if process.claim else None
    size = max((group.size for group in sample.groups), default=claimed or 1)
    calls = sum((group.issued or 0) + group.p2p_count for group in sample.groups)
    is_counted = sample.sight in ("ring", "counters") and size > 1
    if is_counted and calls <= START_UP_CALLS and (sample.backward_passes or 0) > _MOST_LONE_PASSES:
        return (
            "the ranks train with no collectives of torch's, and those of NCCL called directly, "
            "or of another library, are not read"
        )
    return None


def _counts_without_ring(probe: RankProbe) -> bool:
    sample = probe.sample
    # NCCL counts its first collective before it records it.
    return sample.sight == "counters" and any((group.issued or 0) > 1 for group in sample.groups)


def _has_no_fresh_stack(probe: RankProbe) -> bool:
    """One failed look at a running rank is normal."""
    stack = probe.stacks.own.stack
    return stack is None or probe.stacks.own.tried_at - stack.taken_at > 30
