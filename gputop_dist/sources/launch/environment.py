"""The few variables that `run` adds to a job's environment."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gputop_dist.probes.linux import permissions
from gputop_dist.probes.linux.launchers import ELASTIC, is_python_name, launcher_of

_RECORDER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def needs_permit() -> bool:
    """Under Yama we may read our descendants, but py-spy, which is their sibling, may not."""
    return permissions.yama_scope() == 1 and not permissions.has_ptrace_capability()


def _has_recent_torch(program: str) -> bool:
    """Whether a launcher or a Python is installed beside torch 2.8 or later."""
    found = shutil.which(program)
    if found is None or not (is_python_name(found) or launcher_of("", [found]) in ELASTIC):
        return False
    installed = Path(found).parent.parent.glob("lib/python3*/site-packages/torch-*.dist-info")
    versions = [tuple(map(int, re.findall(r"\d+", path.name)[:2])) for path in installed]
    return bool(versions) and min(versions) >= (2, 8)


def job_environment(
    inherited: Mapping[str, str], program: str, on_screen: bool, permit: bool
) -> dict[str, str]:
    environment = dict(inherited)
    if environment.keys().isdisjoint(_RECORDER_SIZES):
        # The recorder is off by default before 2.11. From 2.8 its old name draws a warning.
        names = _RECORDER_SIZES[:1] if _has_recent_torch(program) else _RECORDER_SIZES
        environment |= dict.fromkeys(names, "2000")
    if on_screen:
        # Its output goes to a pipe, where Python would hold it back.
        environment.setdefault("PYTHONUNBUFFERED", "1")
    if permit:
        paths = [_STARTUP, *filter(None, [environment.get("PYTHONPATH")])]
        environment |= {"PYTHONPATH": ":".join(paths), "GPUTOP_DIST_MONITOR": str(os.getpid())}
    return environment
