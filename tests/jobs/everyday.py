"""An ordinary loop with a known end: everyday.py healthy|hung [RANKS]. Without RANKS, torchrun's.

Tests edit copies of it, as people edit their scripts from one run to the next.
"""

import sys
import threading
import time

import gpu
import torch
import torch.distributed as dist
from signals import say

STEPS = 10_000


def augment(rank):
    time.sleep(0.01)  # augment
    return torch.ones(4, 8)


class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.04)
        return super().forward(x)


def train():
    dist.init_process_group("gloo")
    rank, model = dist.get_rank(), torch.nn.parallel.DistributedDataParallel(Net(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(STEPS):
        if (step, rank) == (20, 1):
            say()
            if sys.argv[1] == "hung":
                threading.Event().wait()
        loss = model(augment(rank)).square().mean()
        time.sleep(0.02)  # log
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


gpu.fork_ranks(int(sys.argv[2]), train) if sys.argv[2:] else train()
