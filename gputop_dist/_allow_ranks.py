"""Has each rank of a torch job call `allow_attach()`, and leaves every other process as it is.

`gputop-dist allow` copies this into a Python environment, where it runs as each process starts.
So it needs the standard library only, imports little, and parses on Python 3.7.
`gputop-dist allow --undo` removes it.
"""

from __future__ import annotations

import os
import sys

from ._permit import allow_attach

TYPE_CHECKING = False  # To import `typing` would slow down every start.
if TYPE_CHECKING:
    from typing import Any

_C10D = "torch.distributed.distributed_c10d"
_DEEPEST_WRAPPING = 8


def install() -> None:
    """A virtual environment may read its .pth files twice."""
    if not any(isinstance(finder, _C10dFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _C10dFinder())
        _allow(only_if_launched=True)


def _allow(only_if_launched: bool = False) -> None:
    try:
        if not only_if_launched or _was_launched_as_a_rank():
            allow_attach()
    except Exception as error:  # The job must run whatever happens here.
        print(f"gputop-dist may be unable to read this rank: {error!r}", file=sys.stderr)


def _was_launched_as_a_rank() -> bool:
    """A rank's helpers inherit its variables, but a rank has no Python above it that has them."""
    if "LOCAL_RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return False
    pid = os.getppid()
    try:
        for _ in range(_DEEPEST_WRAPPING):
            with open(f"/proc/{pid}/environ", "rb") as variables:
                if b"\0LOCAL_RANK=" not in b"\0" + variables.read():
                    return True
            if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
                return False
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    except OSError:  # The parent is another user's, as a scheduler's daemon is.
        return True
    return False


class _C10dFinder:
    """Under spawn, Ray or MPI a process shows that it is a rank only by joining a process group."""

    def __init__(self) -> None:
        self._is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != _C10D or self._is_finding:
            return None
        import importlib.util

        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        # A loader that serves many modules, as that of an archive does, is left alone.
        if spec is not None and getattr(spec.loader, "name", None) == name:
            spec.loader.exec_module = _wrapping_init(spec.loader.exec_module)
        return spec


def _wrapping_init(execute: Any) -> Any:
    import functools

    def exec_module(module: Any) -> None:
        execute(module)
        join = module.init_process_group

        @functools.wraps(join)
        def init_process_group(*arguments: Any, **options: Any) -> Any:
            _allow()
            return join(*arguments, **options)

        module.init_process_group = init_process_group

    return exec_module
