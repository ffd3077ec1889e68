"""A monitor that Yama keeps out of the job's memory: by the real kernel, or else by a stand-in."""

import subprocess
from pathlib import Path

import pytest

from gputop_dist.probes.linux import permissions
from tests.support.tool import first, first_alarm, gist, watching

IS_REAL = permissions.yama_scope() == 1 and not permissions.has_ptrace_capability()
needs_yama = pytest.mark.skipif(not IS_REAL, reason="needs Yama's scope 1: run `make test-yama`")
HANG_AFTER = 6 if IS_REAL else 2
"""The real one runs on an emulated machine."""


def kept_out(folder):
    """The monitor's variables."""
    if IS_REAL:
        return {}
    source, library = Path(__file__).with_suffix(".c"), folder / "yama.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def watching_from_outside(work, pid, variables=None):
    return watching(pid, variables=kept_out(work.folder) | (variables or {}), hang_after=HANG_AFTER)


def alarm_after_training(work, reports):
    """For a job of `outside.py`. It has to be seen to advance before it is told to stop."""
    healthy = first(reports, lambda report: gist(report)[0] == "healthy")
    assert "memory" in [gap["source"] for gap in healthy["unavailable"]]
    work.tell()
    return first_alarm(reports)
