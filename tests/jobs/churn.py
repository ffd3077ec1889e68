"""Starts pairs of ranks at full speed and kills them at seeded moments, over and over."""

import multiprocessing
import os
import random
import time

import torch
import torch.distributed as dist
from signals import listen, say


def train(rank, attempt):
    store = dist.FileStore(f"store{attempt}", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    while True:
        dist.all_reduce(torch.ones(1), group=dist.new_group() if attempt % 2 else None)


say()
listen()
rng, fork = random.Random(8), multiprocessing.get_context("fork")
for attempt in range(16):
    ranks = [fork.Process(target=train, args=(rank, attempt)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in rng.sample(ranks, 2):
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        process.join()
os._exit(0)
