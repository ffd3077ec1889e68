"""The benchmark's job: job.py COLLECTIVES_A_SECOND GROUPS. A rate of 0 is as fast as it can go.

Rank 0 keeps its count of steps in the file `steps`. Rank 1 blocks once the file `hang` exists.
"""

import itertools
import mmap
import os
import struct
import sys
import threading
import time

import torch
import torch.distributed as dist

rate, group_count = float(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("gloo")
rank = dist.get_rank()
groups = [None, *(dist.new_group() for _ in range(group_count - 1))]
with open("steps", "r+b") as file:
    steps = mmap.mmap(file.fileno(), 8)
for step in itertools.count(1):
    if rate:
        time.sleep(1 / rate - time.time() % (1 / rate))
    if rank == 1 and step % 20 == 0 and os.path.exists("hang"):
        threading.Event().wait()
    dist.all_reduce(torch.ones(256), group=groups[step % group_count])
    if rank == 0:
        struct.pack_into("<Q", steps, 0, step)
