"""Fills a flight recorder, and writes down what torch itself says is in it: recorder.py MODE."""

import itertools
import os
import pickle
import sys
import threading

import gpu
import torch
import torch.distributed as dist
from signals import listen, say

c10d = torch._C._distributed_c10d
DTYPES = (torch.float32, torch.int64, torch.float16, torch.uint8)


def größe(step, device):
    return torch.ones([1 + step % 5] * (1 + step % 7), dtype=DTYPES[step % 4], device=device)


def call(step, group, device):
    if step % 3 == 0:
        dist.all_reduce(größe(step, device), group=group)
    elif step % 3 == 1:
        dist.broadcast(
            größe(step, device),
            src=0,
            group=group,
        )
    else:
        dist.barrier(group=group)


def publish(dump, **more):
    with open("truth.pickle", "wb") as file:
        pickle.dump({"dump": dump, "version": str(torch.__version__), **more}, file)
    say(os.getpid())
    threading.Event().wait()


def make_calls(device):
    """Returns the default group, and those that rank 0 is in. Only that rank returns."""
    rank = dist.get_rank()
    groups = [None, dist.new_group([0]), dist.new_group([0, 1]), dist.new_group([1])]
    for step in range(150):
        if step % 4 != 1 or rank == 0:
            call(step, groups[step % 4 % 3], device)
    (dist.send if rank == 0 else dist.recv)(torch.ones(1, device=device), 1 - rank)
    dist.barrier()
    if rank != 0:
        threading.Event().wait()
    return [dist.group.WORLD, *groups[1:3]]


def gloo():
    dist.init_process_group("gloo")
    make_calls("cpu")
    records = hasattr(c10d, "_dump_fr_trace")
    publish(gpu.settled(lambda: pickle.loads(c10d._dump_fr_trace())) if records else None)


def nccl():
    gpu.join()
    groups = make_calls("cuda")
    publish(
        gpu.settled(gpu.flight_recorder_dump),
        counts=[group._get_sequence_number_for_group() for group in groups],
    )


def overtaken():
    """On rank 0 the second call ends first, as only the first one needs rank 2."""
    dist.init_process_group("gloo")
    rank, one = dist.get_rank(), torch.ones(1)
    if rank == 2:
        listen()
    parts = [torch.ones(1) for _ in range(3)]
    calls = [dist.gather(one, parts if rank == to else None, to, async_op=True) for to in (0, 1)]
    for call in reversed(calls):
        call.wait()
        if rank == 0:
            say(os.getpid())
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


globals()[sys.argv[1]]()
