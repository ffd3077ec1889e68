"""The ranks pass a tensor round a ring, and each receives before it sends."""

import torch
import torch.distributed as dist
import toy

rank, last = toy.start()
model = toy.model()
for step, batch in toy.batches():
    model(batch).sum().backward()
    if step == toy.STEPS_BEFORE_TROUBLE:
        dist.recv(torch.empty(8), src=(rank - 1) % (last + 1))
        dist.send(torch.ones(8), dst=(rank + 1) % (last + 1))
