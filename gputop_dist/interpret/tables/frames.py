"""Frames and calls that say what a thread is doing. Rows name the upstream files they stand for."""

import re
from collections.abc import Iterable

from msgspec import Struct

from gputop_dist.model.blockage import BlockedOn
from gputop_dist.model.code import Frame
from gputop_dist.model.stacks import Callee
from gputop_dist.model.work import LockSign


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


class KnownCall(Struct, frozen=True, kw_only=True):
    """A native function, which has no frame. What is left out matches anything."""

    names: tuple[str, ...] = ()
    receivers: tuple[str, ...] = ()

    def matches(self, callee: Callee | None) -> bool:
        return (
            callee is not None
            and (not self.names or callee.name in self.names)
            and (not self.receivers or callee.receiver in self.receivers)
        )


class KnownNative(Struct, frozen=True):
    """Functions below the interpreter, by how their names begin."""

    names: tuple[str, ...]

    def is_among(self, frames: Iterable[Frame]) -> bool:
        return any(frame.function.startswith(self.names) for frame in frames)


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
# In nanoGPT's train.py, llm.c's train_gpt2.py and Megatron's pretrain_gpt.py, and all their copies.
MAKES_BATCH = Known(functions=("get_batch", "next_batch"))
SPAWNED = Known(files=("/torch/multiprocessing/spawn.py",), functions=("_wrap",))
SPAWN_JOIN = Known(files=SPAWNED.files, functions=("join",))
SPAWN_LISTS = "processes", "sentinels"
# torch/distributed/elastic/rendezvous
RENDEZVOUS = Known(folder="/rendezvous/")
LAUNCHER = Known(files=("/torch/distributed/launcher/api.py",))
HELPER_PROCESSES = (
    Known(files=("/torch/utils/data/_utils/worker.py",)),
    Known(folder="/torch/_inductor/compile_worker/"),
    Known(files=("/multiprocessing/resource_tracker.py",)),
)
"""These are on the stacks of the processes that a rank or its launcher starts besides the ranks."""
ACCELERATE_LAUNCH = Known(files=("/accelerate/commands/launch.py",))
RAISE_FOR_C10D = (
    MAY_WAIT_FOR_COLLECTIVES,
    RENDEZVOUS,
    Known(files=("/torch/distributed/rendezvous.py", "/torch/distributed/c10d_logger.py")),
)
MAKES_STORE = Known(files=("/torch/distributed/rendezvous.py",), functions=("_create_c10d_store",))
# In distributed_c10d.py, multiprocessing/util.py and dataloader.py.
TEARDOWN = Known(functions=("destroy_process_group", "_exit_function", "_shutdown_workers"))
# The name that a training loop's code holds, and the bases in torch/nn and torch/optim.
BACKWARD_NAME = "backward"
# Attributes that a training loop uses, in its own body or in the functions of its script.
TRAINS = re.compile(r"(^|_)(backward|step|fit|train|training|optimizer|loss|epoch)(_|$)")
MODULE_TYPE, SUBMODULES = "Module", "_modules"
MODEL_TYPES = (MODULE_TYPE,), ("Optimizer",)
MODEL_METHODS = (MODULE_TYPE, "forward"), (MODULE_TYPE, "generate"), ("CUDAGraph", "replay")
# torch/csrc/autograd/engine.cpp
AUTOGRAD_THREAD = "pt_autograd"

# torch/csrc/distributed/c10d/init.cpp, and torch/csrc/jit/python/init.cpp for a future. In Python
# 3.10 a call through a variable has no name.
WORK_WAIT = KnownCall(names=("wait", "result", ""), receivers=("Work", "Future"))
WORK_POLL = KnownCall(names=("is_completed", "done"), receivers=("Work", "Future"))
STORE_CALL = KnownCall(receivers=("Store",)), KnownCall(names=("TCPStore", "FileStore"))
STORE_POLL = KnownCall(names=("check", "add", "num_keys"), receivers=("Store",))
# These take no time unless they wait for the GPU: torch/csrc/cuda/Module.cpp, Stream.cpp, Event.cpp
# and Graph.cpp, and tools/autograd/templates/python_variable_methods.cpp.
GPU_POLL = KnownCall(
    names=("query",), receivers=("Event", "Stream", "CudaEventBase", "CudaStreamBase")
)
READS_A_VALUE = KnownCall(
    names=("item", "__bool__", "bool", "float", "int", "is_nonzero"), receivers=("TensorBase",)
)
GPU_WAITS = (
    READS_A_VALUE,
    KnownCall(names=("synchronize", "_cuda_synchronize", "_accelerator_synchronizeDevice")),
    KnownCall(receivers=("CUDAGraph",)),
    GPU_POLL,
)
ON_A_TENSOR = KnownCall(receivers=("TensorBase",))
# These take a device, which may be a mere number, or else call CUDA for a tensor on the CPU:
# aten/src/ATen/native/native_functions.yaml and torch/csrc/utils/tensor_new.cpp.
MAY_LEAVE_THE_HOST = KnownCall(
    names=(
        *("cuda", "to", "pin_memory", "tensor", "as_tensor", "asarray"),
        *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full", "new_tensor"),
        *("empty_like", "zeros_like", "ones_like", "full_like", "linspace", "logspace"),
        *("rand_like", "randn_like", "randint_like"),
    )
)
# These may also copy on the CPU.
GPU_COPY = KnownCall(names=("cpu", "cuda", "to", "tolist", "copy_"), receivers=("TensorBase",))

# ProcessGroupGloo.cpp, Work.cpp and reducer.cpp, and the stores beside them
NATIVE_SEND = KnownNative(("c10d::ProcessGroupGloo::SendWork::wait",))
NATIVE_RECV = KnownNative(("c10d::ProcessGroupGloo::RecvWork::wait",))
NATIVE_WORK_WAIT = KnownNative(("c10d::Work::wait", "c10d::Reducer::finalize_backward"))
# Collectives that leave nothing in torch: comms/torchcomms/TorchCommPy.cpp, and NCCL's own API.
UNREAD_CALL = KnownCall(receivers=("TorchComm", "TorchWork"))
NATIVE_UNREAD_CALL = KnownNative(("torch::comms::", "nccl", "pnccl"))
NATIVE_STORE = KnownNative(("c10d::TCPStore::", "c10d::FileStore::", "c10d::HashStore::"))
# With cudaDeviceScheduleBlockingSync a wait sleeps. These are of CUDA's runtime and driver, and
# of ROCm's runtime.
NATIVE_GPU_WAIT = KnownNative(
    tuple(
        f"{api}{what}Synchronize"
        for api in ("cuda", "cu", "hip")
        for what in ("Stream", "Event", "Device", "Ctx")
    )
)

# The standard library
IMPORT = Known(folder="<frozen importlib")
FORKED = Known(files=("/multiprocessing/process.py",), functions=("_bootstrap",))
PROGRAM_START = Known(functions=("<module>", "_run_module_as_main"))
THREAD_START = Known(files=("/threading.py",), functions=("_bootstrap",))
THREAD_JOIN = Known(files=("/threading.py",), functions=("join",))
THREADS_AT_EXIT = Known(files=("/threading.py",), functions=("_shutdown",))
QUEUE = Known(files=("/queue.py", "/multiprocessing/queues.py"))
GET = Known(files=QUEUE.files, functions=("get",))
PUT = Known(files=QUEUE.files, functions=("put", "join"))
# Of Event, Condition and Barrier.
EVENT = Known(
    files=("/threading.py", "/multiprocessing/synchronize.py"), functions=("wait", "wait_for")
)
# Methods whose object is what the thread waits on.
WAIT = Known(
    files=("/threading.py", "/queue.py", "/concurrent/futures/_base.py"),
    functions=("wait", "wait_for", "acquire", "get", "put", "join", "result", "exception"),
)
FUTURES = (
    Known(files=("/concurrent/futures/_base.py",)),
    Known(files=("/multiprocessing/pool.py",), functions=("wait", "get", "next")),
)
EVENT_LOOP = Known(files=("/asyncio/base_events.py",), functions=("_run_once",))
RUNS_ONE_TASK = Known(files=EVENT_LOOP.files, functions=("run_until_complete",))
POOL_WAITS = (*FUTURES, EVENT_LOOP)
EXECUTOR_TASK = Known(files=("/concurrent/futures/thread.py",), functions=("run",))
POOL_WORKER = Known(files=("/multiprocessing/pool.py",), functions=("worker",))
CHILD = Known(files=("/subprocess.py", "/multiprocessing/popen_fork.py"))
# Modules/_threadmodule.c and _queuemodule.c
NATIVE_THREAD_WAIT = KnownCall(receivers=("lock", "RLock", "SimpleQueue"))
NATIVE_LOCKS = {"_thread.lock", "_thread.RLock"}
NATIVE_QUEUE = KnownCall(receivers=("SimpleQueue",))
PROCESS_LOCK = KnownCall(receivers=("SemLock",))
SLEEP = KnownCall(names=("sleep",))
# The most basic types of what a loop may look at between its sleeps.
SIGNALS = "Event", "Queue", "SimpleQueue"
POOL_RESULTS = "Future", "ApplyResult"
# The methods with which a thread ends another's wait, and those with which it only looks.
WAKERS = frozenset(
    ("set", "put", "put_nowait", "release", "notify", "notify_all", "set_result", "set_exception")
)
TAKERS = frozenset(("get", "get_nowait", "task_done"))
OBSERVERS = frozenset(("is_set", "qsize", "empty", "full", "locked", "done"))
# Attributes of multiprocessing's queues, connections and values.
SHARED_PARTS = frozenset(("_reader", "_readable", "_obj"))
POLLED_INPUTS = {
    **dict.fromkeys(("Queue", "SimpleQueue"), BlockedOn.QUEUE),
    "socket": BlockedOn.SOCKET,
    "ConnectionBase": BlockedOn.PIPE,
}
# What these raise when asked for input that has not come.
NOTHING_YET = "Empty", "BlockingIOError"
# Modules/posixmodule.c, under os.path.exists and pathlib.
FILE_POLL = KnownCall(names=("stat", "lstat", "access", "_path_exists", "_path_isfile"))
# Modules/socketmodule.c, _ssl.c and _io
OUTPUT = KnownCall(
    names=("send", "sendall", "sendto", "sendmsg", "write", "flush", "print", "connect")
)
# What a prompt, a server and an event loop wait in.
LISTENS = KnownCall(names=("input", "readline", "_accept", "poll", "select"))
# A client that waits for an answer is not a server that waits for a request.
CLIENTS = tuple(
    Known(folder=folder)
    for folder in ("/http/client.py", "/urllib3/", "/httpcore/", "/botocore/", "/ftplib.py")
)
POLLS = WORK_POLL, STORE_POLL, GPU_POLL, FILE_POLL

# Loops that poll for a lock file, each with the variable and attributes that lead to its path.
BATON = Known(files=("/torch/utils/file_baton.py",), functions=("wait",))
POLLED_LOCKS = {BATON: ("self", "lock_file_path"), Known(folder="/filelock/"): ("lock_filename",)}
# Those that wait for a SoftFileLock open its file too, but only to read it.
MARKER_LOCKS: dict[str, LockSign] = {"FileBaton": "open", "SoftFileLock": "open_for_writing"}

# Ray: ray/_private/worker.py, and the barriers of Ray Train's two versions.
RAY_TASK_LOOP = Known(files=("/ray/_private/worker.py",), functions=("main_loop",))
RAY_GET = Known(files=("/ray/_private/worker.py",), functions=("get_objects", "wait"))
RAY_BARRIERS = (
    Known(folder="/ray/train/", files=("/collectives.py", "/collective_impl.py")),
    Known(folder="/ray/train/", functions=("_sync_checkpoint_dir_name_across_ranks",)),
    Known(folder="/ray/train/", functions=("_report_training_result",)),
)

# A job that runs under a debugger has its frames at the bottom of every stack, so it takes both.
DEBUGGER = Known(
    files=("/pdb.py", "/bdb.py", "/pydevd.py", "/IPython/core/debugger.py", "/pudb/debugger.py")
)
DEBUGGER_PROMPT = Known(
    functions=("interaction", "_cmdloop", "do_wait_suspend", "_do_wait_suspend")
)
