"""The few variables that `run` adds to a job's environment."""

import os
from collections.abc import Mapping

from gputop_dist.probes import permissions

_RECORDER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def needs_permit() -> bool:
    """Under Yama we may read our descendants, but py-spy, which is their sibling, may not."""
    return permissions.yama_scope() == 1 and not permissions.has_ptrace_capability()


def job_environment(inherited: Mapping[str, str], on_screen: bool, permit: bool) -> dict[str, str]:
    environment = dict(inherited)
    if environment.keys().isdisjoint(_RECORDER_SIZES):
        # The recorder is off by default before torch 2.11, and the first name came with 2.8.
        environment |= dict.fromkeys(_RECORDER_SIZES, "2000")
    if on_screen:
        # Its output goes to a file, where Python would hold it back.
        environment.setdefault("PYTHONUNBUFFERED", "1")
    if permit:
        paths = [_STARTUP, *filter(None, [environment.get("PYTHONPATH")])]
        environment |= {"PYTHONPATH": ":".join(paths), "GPUTOP_DIST_MONITOR": str(os.getpid())}
    return environment
