"""Rank 1 evaluates alone on its GPU, in a loop at module level, while its peer waits."""

import itertools

import gpu
import torch.distributed as dist
from signals import say

rank, values = gpu.join(), gpu.ones()
for _ in range(15):
    dist.barrier()
if rank == 1:
    say()
    for _batch in itertools.count():
        gpu.kernel(0.25)
        values.sum().item()
dist.barrier()
