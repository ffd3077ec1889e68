"""A metric is reduced only by the ranks whose batch has labels, and one batch has none."""

import torch
import torch.distributed as dist
import toy


def accuracy(hits: torch.Tensor) -> float:
    dist.all_reduce(hits)
    return float(hits)


rank, last = toy.start()
model = toy.model()
should_stop = torch.zeros(1)
for step, batch in toy.batches():
    model(batch).sum().backward()
    has_labels = (rank, step) != (last, toy.STEPS_BEFORE_TROUBLE)
    if has_labels:
        accuracy(torch.ones(1))
    dist.broadcast(should_stop, src=0)
