"""`allow`: has the later ranks of a Python environment open themselves to the monitor."""

import argparse
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from gputop_dist.cli import output
from gputop_dist.errors import UserError, raise_if_ours
from gputop_dist.probes.linux import permissions
from gputop_dist.report.spans import wrap

_ASK = """
import importlib.util, json, os, site, sys
own = [folder for folder in site.getsitepackages() if folder in sys.path]
users = site.getusersitepackages() if site.ENABLE_USER_SITE else None
print()
has_torch = importlib.util.find_spec("torch") is not None
print(json.dumps([os.path.realpath(sys.prefix), own, users, has_torch]))
"""
_PATIENCE_SECONDS = 60
_SOURCES = {"__init__.py": "_allow_ranks.py", "_permit.py": "_permit.py"}
_WHAT_IT_OPENS = (
    "Any process of the same user may then read, write and debug those ranks and the workers that "
    "they fork, as on Linux without Yama. Other users gain nothing. A process counts as a rank if "
    "a launcher has numbered it, or once it calls init_process_group. No other is touched, nor is "
    "any job that runs already."
)


class _Environment(NamedTuple):
    python: str
    prefix: str
    folders: list[Path]
    """Where it looks for .pth files: its own first, and then the user's."""
    has_torch: bool

    @property
    def name(self) -> str:
        """Users may share an environment, and environments share a user's folder."""
        return f"gputop_dist_allow_{os.getuid()}_{zlib.crc32(os.fsencode(self.prefix)):08x}"


def run(options: argparse.Namespace) -> int:
    environment = _environment_of(options.python) if options.python else _jobs_environment()
    command = permissions.own_command(["allow", "--undo", "--python", environment.python])
    paragraphs = _undo(environment) if options.undo else _allow(environment)
    lines = [line for text in paragraphs for line in wrap(text, output.text_width())]
    # Never wrapped, so that the command can be copied.
    output.write_lines(lines if options.undo else [*lines, [(f"To undo it: {command}", "")]], False)
    return 0


def _jobs_environment() -> _Environment:
    """gputop-dist may be installed apart from torch, as pipx does it."""
    for python in filter(None, (sys.executable, shutil.which("python"), shutil.which("python3"))):
        if (environment := _environment_of(python)).has_torch:
            return environment
    raise UserError(
        "neither this Python nor the one on the PATH has torch",
        "give the job's Python, as in `gputop-dist allow --python .venv/bin/python`",
    )


def _environment_of(given: str) -> _Environment:
    remedy = "give the Python that the job runs on, or the folder of its environment"
    path = os.path.expanduser(given)
    python = shutil.which(os.path.join(path, "bin/python") if os.path.isdir(path) else path)
    if python is None:
        raise UserError(f"there is no Python at {given}", remedy)
    try:
        # In another folder, so that no file of the user's is taken for a module that it imports.
        answer = subprocess.check_output(
            [python := os.path.abspath(python), "-c", _ASK], cwd="/", timeout=_PATIENCE_SECONDS,
            stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )  # fmt: skip
        prefix, own, users, has_torch = json.loads(answer.splitlines()[-1])
        return _Environment(python, prefix, list(map(Path, filter(None, [*own, users]))), has_torch)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
        raise_if_ours(error)
        raise UserError(f"{given} does not answer as Python 3 does", remedy) from None


def _allow(environment: _Environment) -> list[str]:
    written = _write(environment)
    whose = "Every user's" if os.getuid() == 0 else "Your"
    paragraphs = [
        f"{whose} later ranks in {environment.prefix} will call allow_attach() as they start.",
        _WHAT_IT_OPENS,
        f"This is done by {written}.",
    ]
    if not environment.has_torch:
        paragraphs.append("That environment has no torch yet.")
    if (scope := permissions.yama_scope()) == 0:
        paragraphs.append("This host does not restrict reading, so it matters only on others.")
    elif scope > 1:
        paragraphs.append(f"It does not help on this host, whose ptrace_scope is {scope}.")
    return paragraphs


def _write(environment: _Environment) -> Path:
    name, uid = environment.name, os.getuid()
    condition = f"os.path.realpath(sys.prefix) == {environment.prefix!a}"
    condition += f" and os.getuid() == {uid}" if uid else ""
    for folder in environment.folders:
        try:
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name).chmod(0o755)
            for copy, source in _SOURCES.items():
                _put(folder / name / copy, pkgutil.get_data("gputop_dist", source) or b"")
            # It comes last, so that no process that starts meanwhile finds a part missing.
            line = f"import os, sys; {condition} and __import__({name!r}).install()\n"
            return _put(folder / f"{name}.pth", line.encode())
        except OSError as error:
            raise_if_ours(error)
            problem = f"{folder} cannot be written: {error.strerror}"
            if not (folder / f"{name}.pth").exists():
                shutil.rmtree(folder / name, ignore_errors=True)
    raise UserError(
        problem if environment.folders else f"{environment.python} has no site-packages",
        "call gputop_dist.allow_attach() in the script, or start the job with `gputop-dist run`",
    )


def _put(path: Path, content: bytes) -> Path:
    unfinished = path.with_suffix(f".{os.getpid()}")
    try:
        unfinished.write_bytes(content)
        unfinished.chmod(0o644)
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _undo(environment: _Environment) -> list[str]:
    found = [path for f in environment.folders if (path := f / f"{environment.name}.pth").exists()]
    for path in found:
        try:
            path.unlink()
        except OSError as error:
            problem = f"{path} cannot be removed: {error.strerror}"
            raise UserError(problem, "undo it where that folder can be written") from None
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    if not found:
        return [f"You had allowed nothing in {environment.prefix}."]
    return [
        f"Later ranks in {environment.prefix} will no longer call allow_attach().",
        "Those that run now stay open until they end.",
    ]
