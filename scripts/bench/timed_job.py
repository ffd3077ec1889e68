"""A job that times the parts of its own steps: timed_job.py computes|sleeps

Each rank appends a line for each part to `timers<rank>`: its name, its start and its end.
"""

import contextlib
import sys
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

SLEEPS = sys.argv[1] == "sleeps"


def pause(seconds: float) -> None:
    if SLEEPS:
        time.sleep(seconds)


class Net(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pause(0.05)
        out = super().forward(x).square().mean()
        out.register_hook(lambda _: pause(0.1))
        return out


def load(indices: list[int]) -> torch.Tensor:
    pause(0.03)
    return torch.stack([torch.randn(width) for _ in indices])


@contextlib.contextmanager
def timed(part: str) -> Iterator[None]:
    began = time.time()
    yield
    print(part, began, time.time(), file=timers)


dist.init_process_group("gloo")
width = 8 if SLEEPS else 384
model = Net(*(torch.nn.Linear(width, width) for _ in range(8)))
optimizer = torch.optim.AdamW(model.parameters())
batches = iter(DataLoader(range(10**9), 8 if SLEEPS else 128, collate_fn=load))
with open(f"timers{dist.get_rank()}", "w", buffering=1) as timers:
    while True:
        with timed("data"):
            batch = next(batches)
        with timed("forward"):
            loss = model(batch)
        with timed("backward"):
            loss.backward()
        with timed("communication"):
            dist.all_reduce(model[0].weight.grad)
        with timed("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
