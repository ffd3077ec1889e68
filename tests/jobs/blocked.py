"""Rank 1 blocks on a lock after 30 collectives, under whichever launcher starts this."""

import os
import sys
import threading

import torch
import torch.distributed as dist
from signals import say


def train():
    for step in range(100):
        if (dist.get_rank(), step) == (1, 30):
            say(os.getpid())
            threading.Event().wait()  # stuck
        dist.all_reduce(torch.ones(4))  # waiting


def spawned(index, size):
    dist.init_process_group("gloo", rank=size - 1 - index, world_size=size)
    train()


def main(mode):
    if mode == "spawn":
        torch.multiprocessing.spawn(spawned, args=(2,), nprocs=2)
    elif mode == "mpi":
        rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
        dist.init_process_group("gloo", rank=rank, world_size=size)
    elif mode == "lightning":
        from lightning.fabric import Fabric

        Fabric(accelerator="cpu", devices=2, strategy="ddp").launch()
    else:
        if mode == "retitled":
            from setproctitle import setproctitle

            setproctitle("trainer")
        dist.init_process_group("gloo")
    train()


if __name__ == "__main__":
    main(sys.argv[-1])
