"""Rank 0 works for half a minute while the others wait. That is no hang."""

import time
import zlib

import torch.distributed as dist
import toy


def compress_checkpoint() -> None:
    end = time.monotonic() + 30
    while time.monotonic() < end:
        zlib.compress(bytes(1 << 22))


rank, last = toy.start()
model = toy.model()
for step, batch in toy.batches():
    model(batch).sum().backward()
    if step == toy.STEPS_BEFORE_TROUBLE:
        if rank == 0:
            compress_checkpoint()
        dist.barrier()
