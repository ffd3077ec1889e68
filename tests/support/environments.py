"""Environments with CUDA builds of torch. Each takes gigabytes, so they are kept between runs."""

import os
import subprocess
from functools import cache
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gputop-dist")


@cache
def site_packages(python):
    """Where a Python has its torch, found without importing that."""
    ask = "import importlib.util as u; print(u.find_spec('torch').origin)"
    return Path(subprocess.check_output([python, "-c", ask], text=True).strip()).parent.parent


@cache
def torch_release(python):
    """Like (2, 14). That Python reads it, as it may see other files than we do."""
    ask = f"print(open({str(site_packages(python) / 'torch/version.py')!r}).read())"
    text = subprocess.check_output([python, "-c", ask], text=True)
    major, minor = text.split("__version__ = '")[1].split(".")[:2]
    return int(major), int(minor)
