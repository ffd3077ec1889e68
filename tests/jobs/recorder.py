"""Fills a flight recorder, and writes down what torch itself says is in it: recorder.py MODE."""

import ctypes
import itertools
import json
import os
import pickle
import subprocess
import sys
import threading

import torch
import torch.distributed as dist
from signals import say

c10d = torch._C._distributed_c10d
DTYPES = (torch.float32, torch.int64, torch.float16, torch.uint8)


def größe(step):
    return torch.ones([1 + step % 5] * (1 + step % 7), dtype=DTYPES[step % 4])


def call(step, group):
    if step % 3 == 0:
        dist.all_reduce(größe(step), group=group)
    elif step % 3 == 1:
        dist.broadcast(
            größe(step),
            src=0,
            group=group,
        )
    else:
        dist.barrier(group=group)


def publish(dump, **more):
    with open("truth.pickle", "wb") as file:
        pickle.dump({"dump": dump, "version": torch.__version__, **more}, file)
    say(os.getpid())
    threading.Event().wait()


def settled_gloo_dump():
    """gloo's thread retires an entry a moment after its call has returned."""
    while True:
        dump = pickle.loads(c10d._dump_fr_trace())
        if all(entry["retired"] for entry in dump["entries"]):
            return dump


def gloo():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    groups = [None, dist.new_group([0]), dist.new_group([0, 1]), dist.new_group([1])]
    for step in range(150):
        if step % 4 != 1 or rank == 0:
            call(step, groups[step % 4 % 3])
    (dist.send if rank == 0 else dist.recv)(torch.ones(1), 1 - rank)
    dist.barrier()
    if rank == 0:
        publish(settled_gloo_dump() if hasattr(c10d, "_dump_fr_trace") else None)
    threading.Event().wait()


def full_speed():
    """Each entry's op, shape and call site follow from its number, so a torn one shows."""
    dist.init_process_group("gloo", rank=0, world_size=1)
    say(os.getpid())
    for step in itertools.count():
        source = "\n" * (step % 50) + "dist.all_reduce(torch.ones(1 + step % 97))"
        if step % 2:
            exec(compile(source, f"/src/made{step % 11}.py", "exec"))
        else:
            dist.broadcast(torch.ones(1 + step % 97), src=0)  # broadcast


def nccl():
    """Through the recorder's own functions, as no NCCL group can be made without a GPU."""
    library = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cuda.so")
    with open("/proc/self/maps") as maps:
        base = int(next(line for line in maps if "libtorch_cuda.so" in line).split("-")[0], 16)
    symbols = [
        line.split() for line in subprocess.check_output(["nm", library], text=True).splitlines()
    ]
    ours = ("_ZN4c10d15NCCLTraceBuffer", "_ZN4c10d14FlightRecorder")
    methods = {
        s[2]: base + int(s[0], 16) for s in symbols if s[-1].startswith(ours) and s[1] in "tTW"
    }

    def method(part, end=""):
        names = [
            name for name in methods if part in name and name.endswith(end) and "." not in name
        ]
        return (ctypes.c_void_p(methods[names[0]]), names[0]) if names else (None, "")

    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}"
    subprocess.check_call(
        ["c++", "-std=c++17", abi, "-shared", "-fPIC", "-o", "shim.so", sys.argv[2]]
    )
    shim = ctypes.PyDLL("./shim.so")
    (get, _), (record, signature) = method("3getEv"), method("6recordE")
    retire, _ = method("9retire_idE", "optionalImEb")
    size = ctypes.c_size_t
    for step in range(150):
        tensor, is_p2p = größe(step), step % 5 == 0
        name = (
            b"nccl:send 0->1"
            if is_p2p
            else (b"nccl:all_reduce", b"nccl:_all_gather_base")[step % 2]
        )
        numbers = size(step % 3), size(step + 1), size(step // 5)
        pointer = ctypes.c_void_p(tensor._cdata)
        entry = shim.record(get, record, "chrono" in signature, *numbers, name, pointer, is_p2p)
        if retire and step < 145:
            shim.retire(get, retire, size(entry))
    publish(pickle.loads(c10d._dump_nccl_trace()))


def nccl2():
    """A Python backend with nccl2's name gets the real hook, and the real registry of recorders."""

    def done(*tensors):
        future = torch.futures.Future()
        future.set_result(list(tensors))
        return c10d._create_work_from_future(future)

    class Named(c10d.Backend):
        def getBackendName(self):
            return "nccl2"

        def allreduce(self, tensors, options=None):
            return done(*tensors)

        broadcast = allreduce

        def barrier(self, options=None):
            return done()

    dist.Backend.register_backend(
        "named", lambda _, rank, size, __: Named(rank, size), devices=["cpu"]
    )
    dist.init_process_group("named", rank=0, world_size=1)
    for step in range(150):
        call(step, None)
    publish(json.loads(c10d._dump_fr_trace_json(backend="nccl2")))


globals()[sys.argv[1]]()
