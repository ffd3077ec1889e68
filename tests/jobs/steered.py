"""Trains until its test leaves a file named for what rank 1 is to do next."""

import itertools
import os
import time

import torch
import torch.distributed as dist
from signals import end_well, say

HERE = os.environ["TEST_WORKPLACE"]


def is_ordered(order):
    return os.path.exists(f"{HERE}/{order}")


def train():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    is_guilty = dist.get_rank() == 1
    for step in itertools.count():
        if is_guilty and step == 5:
            say(os.getpid())
        while is_guilty and is_ordered("stall"):
            time.sleep(0.2)  # stalled
        if is_guilty and is_ordered("raise"):
            os.remove(f"{HERE}/raise")
            raise ValueError("see <!channel> at https://evil.example/x")  # raised
        time.sleep(0.1 if is_guilty and is_ordered("crawl") else 0.02)
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        is_done = torch.tensor(float(is_ordered("finish")))
        dist.all_reduce(is_done)
        if is_done:
            return


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
    dist.destroy_process_group()
    end_well()
