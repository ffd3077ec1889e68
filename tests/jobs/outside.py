"""Trains until it is told, and then one rank stops in the way that is given."""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from signals import say, told


def beat(group):
    while True:
        dist.all_reduce(torch.ones(1), group=group)
        time.sleep(0.05)


def main(backend, way):
    device = torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group(backend)
    if way == "heartbeat":
        threading.Thread(target=beat, args=(dist.new_group(),), daemon=True).start()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).to(device))
    stop = told() if dist.get_rank() == 1 else threading.Event()
    for step in range(sys.maxsize):
        if (dist.get_rank(), step) == (1, 5):
            say(os.getpid())
        if stop.is_set():
            if way == "sleep":
                time.sleep(1e6)  # sleeps
            while way == "computes":
                sum(range(1000))
            threading.Event().wait()
        if backend == "nccl":
            # A model that never touches its GPU's memory looks like a kernel that waits.
            torch.cuda._sleep(200_000_000)
        loss = model(torch.ones(4, 64, device=device)).sum()
        loss.backward()
        loss.item()


main(*sys.argv[1:])
