"""Trains with collectives that torch knows nothing of, until rank 1 blocks.

`nccl` calls NCCL directly. Any other argument is a library that stands for torchcomms.
"""

import ctypes
import os
import sys
import threading

import torch
import torch.distributed as dist
from signals import say, told

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
_FLOAT, _SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def through_nccl():
    torch.cuda.set_device(RANK)
    dist.init_process_group("gloo")
    nccl, unique, communicator = ctypes.CDLL(None), UniqueId(), ctypes.c_void_p()
    nccl.ncclGetUniqueId(ctypes.byref(unique))
    dist.broadcast_object_list(shared := [bytes(unique)])
    nccl.ncclCommInitRank(
        ctypes.byref(communicator), SIZE, UniqueId.from_buffer_copy(shared[0]), RANK
    )

    def all_reduce(tensor):
        data, count = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.numel())
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        nccl.ncclAllReduce(data, data, count, _FLOAT, _SUM, communicator, stream)

    return "cuda", all_reduce


def through_library():
    library = ctypes.CDLL(sys.argv[1])
    return "cpu", lambda _: library.all_reduce(RANK)


device, all_reduce = through_nccl() if sys.argv[1] == "nccl" else through_library()
model, stop = torch.nn.Linear(8, 8).to(device), told() if RANK == 1 else threading.Event()
for step in range(sys.maxsize):
    if (RANK, step) == (1, 100):
        say()
    loss = model(torch.ones(8, device=device)).sum()
    loss.backward()
    if stop.is_set():
        threading.Event().wait()  # stuck
    all_reduce(model.weight.grad)
    loss.item()
