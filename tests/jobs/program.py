"""Runs a generated program for real, from program.json."""

import json
import os
import threading

import gpu
import torch
import torch.distributed as dist
from signals import say

with open("program.json") as file:
    PROGRAM = json.load(file)
DEVICE = "cpu" if PROGRAM["backend"] == "gloo" else "cuda"


def make(step, group):
    op, tensor = step["op"], torch.ones(step["size"], device=DEVICE)
    if step["peer"] is not None and PROGRAM["batched"]:
        transfer = dist.P2POp(getattr(dist, f"i{op}"), tensor, step["peer"], group)
        for work in dist.batch_isend_irecv([transfer]):
            work.wait()
    elif step["peer"] is not None:
        getattr(dist, op)(tensor, step["peer"], group)
    elif op == "all_gather":
        dist.all_gather([torch.ones_like(tensor) for _ in range(group.size())], tensor, group)
    elif op == "broadcast":
        dist.broadcast(tensor, dist.get_global_rank(group, 0), group)
    elif op == "barrier":
        dist.barrier(group)
    else:
        dist.all_reduce(tensor, group=group)
    if step["then_sync"]:
        tensor[0].item()


def main():
    dist.init_process_group("gloo") if DEVICE == "cpu" else gpu.join()
    groups = {
        name: dist.new_group(ranks) if name != "0" else dist.group.WORLD
        for name, ranks in PROGRAM["groups"].items()
    }
    say(os.getpid())
    for step in PROGRAM["steps"][str(dist.get_rank())]:
        if step["fault"] == "lock":
            break
        make(step, groups[step["group"]])
    threading.Event().wait()


gpu.fork_ranks(len(PROGRAM["steps"]), main)
