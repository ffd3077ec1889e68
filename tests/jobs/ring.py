"""Every rank receives before it sends, which counts as a hang within seconds."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
dist.all_reduce(torch.ones(4))
dist.recv(torch.ones(4), (rank - 1) % size)  # stuck
dist.send(torch.ones(4), (rank + 1) % size)
