"""Rank 1 blocks after 30 steps, each with one backward pass and one collective."""

import os
import threading

import torch
import torch.distributed as dist
from signals import say

dist.init_process_group("gloo")
weights = torch.ones(4, requires_grad=True)
for step in range(100):
    loss = weights.sum()
    loss.backward()
    if (dist.get_rank(), step) == (1, 30):
        say(f"{os.getpid()} {torch.__version__}")
        threading.Event().wait()  # stuck
    dist.all_reduce(weights.grad)  # waiting
