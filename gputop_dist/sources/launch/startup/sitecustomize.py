"""Lets the monitor that started this job read it under Yama, then gives way to the user's own.

It runs inside the job, so it needs the standard library only and parses on Python 3.7.
"""

from __future__ import annotations

import importlib
import os
import runpy
import sys


def _permit_monitor(here: str) -> None:
    permit = runpy.run_path(os.path.join(here, "..", "..", "..", "_permit.py"))
    permit["allow_reader"](int(os.environ["GPUTOP_DIST_MONITOR"]))


def _give_way(here: str) -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # Python imports one module of this name, so the user's can be imported only in our place.
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_here = os.path.dirname(os.path.abspath(__file__))
try:
    _permit_monitor(_here)
except Exception as _error:  # The job must start whatever happens here.
    print(f"gputop-dist may be unable to read this process: {_error!r}", file=sys.stderr)
_give_way(_here)
