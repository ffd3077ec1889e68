"""Frames that say what a thread is doing. Each row names the upstream files that it stands for."""

import re
from collections.abc import Iterable

from msgspec import Struct

from gputop_dist.model.code import Frame


class Known(Struct, frozen=True, kw_only=True):
    """What is left out matches anything."""

    files: tuple[str, ...] = ("",)
    """How the path ends."""
    folder: str = ""
    functions: tuple[str, ...] = ()

    def has_file(self, file: str) -> bool:
        return file.endswith(self.files) and self.folder in file

    def matches(self, frame: Frame) -> bool:
        return (not self.functions or frame.function in self.functions) and self.has_file(
            frame.file
        )

    def is_among(self, frames: Iterable[Frame]) -> bool:
        return any(map(self.matches, frames))


# torch
C10D = Known(files=("/distributed/distributed_c10d.py",))
BACKWARD = Known(files=("/torch/autograd/__init__.py", "/torch/autograd/graph.py"))
MAY_WAIT_FOR_COLLECTIVES = Known(
    files=(
        "/torch/nn/parallel/distributed.py",
        "/torch/distributed/utils.py",
        "/torch/distributed/distributed_c10d.py",
        "/torch/distributed/_functional_collectives.py",
        "/torch/distributed/pipelining/schedules.py",
    )
)
# These do nothing but a collective, which is often NCCL's first, and then polls or spins.
DDP_SET_UP = Known(
    files=("/torch/distributed/utils.py", "/torch/nn/parallel/distributed.py"),
    functions=(
        "_verify_param_shape_across_processes",
        "_sync_params_and_buffers",
        "_distributed_broadcast_coalesced",
    ),
)
# In torch/cuda/__init__.py and streams.py, and in whatever wraps them.
SYNCHRONIZE = Known(functions=("synchronize",))
LOADER_WAIT = Known(files=("/utils/data/dataloader.py",), functions=("_get_data",))
# In torch/utils/data/_utils/fetch.py, and in loaders that copy it.
LOADER_FETCH = Known(functions=("fetch",))
SPAWNED = Known(files=("/torch/multiprocessing/spawn.py",), functions=("_wrap",))
# torch/distributed/elastic/rendezvous
RENDEZVOUS = Known(folder="/rendezvous/")
RAISE_FOR_C10D = (
    MAY_WAIT_FOR_COLLECTIVES,
    RENDEZVOUS,
    Known(files=("/torch/distributed/rendezvous.py", "/torch/distributed/c10d_logger.py")),
)
# In distributed_c10d.py, threading.py, multiprocessing/util.py and dataloader.py.
TEARDOWN = Known(
    functions=("destroy_process_group", "_shutdown", "_exit_function", "_shutdown_workers")
)

# The standard library
IMPORT = Known(folder="<frozen importlib")
FORKED = Known(files=("/multiprocessing/process.py",), functions=("_bootstrap",))
QUEUE = Known(files=("/queue.py", "/queues.py"))
THREAD_JOIN = Known(files=("/threading.py",), functions=("join",))
# In threading.py and concurrent/futures/_base.py.
JOIN_OR_RESULT = Known(functions=("join", "result"))

# A job that runs under a debugger has its frames at the bottom of every stack, so it takes both.
DEBUGGER = Known(
    files=("/pdb.py", "/bdb.py", "/pydevd.py", "/IPython/core/debugger.py", "/pudb/debugger.py")
)
DEBUGGER_PROMPT = Known(
    functions=("interaction", "_cmdloop", "do_wait_suspend", "_do_wait_suspend")
)

# These calls have no Python frame, so they are guessed from the source line.
GPU_WAIT_TEXT = re.compile(
    r"\.(item|cpu|tolist|numpy|nonzero|cuda|to|wait|replay)\(|synchronize\(|\b(float|int|bool)\("
)
WORK_WAIT_TEXT = re.compile(r"\.wait\((\s*\)|\w*time)", re.IGNORECASE)
