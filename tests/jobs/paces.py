"""Jobs that move, at a known pace: paces.py SCENARIO RANKS [nccl]

Rank 0 writes the time of each optimizer step to `step_times`.
"""

import contextlib
import itertools
import os
import queue
import sys
import threading
import time
from functools import partial

import gpu
import torch
import torch.distributed as dist
from signals import say, told
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler

DEVICE = "cuda" if "nccl" in sys.argv else "cpu"


def layers(count=4):
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(count))).to(DEVICE)


def batch():
    return torch.ones(4, 8, device=DEVICE)


def stepped(count=itertools.count()):  # noqa: B008
    if dist.get_rank() == 0:
        with open("step_times", "a") as file:
            print(time.time(), file=file)
        if next(count) == 3:
            say()


def parts(rank):
    class Net(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.04)  # forward
            out = super().forward(x)
            out.register_hook(lambda _: time.sleep(0.06))
            return out

    class Slow(torch.optim.SGD):
        def step(self, closure):
            closure()
            time.sleep(0.04)

    def closure():
        model(features.to(DEVICE)).sum().backward()

    def load(_):
        time.sleep(0.06)
        return torch.ones(4, 8)

    model = DistributedDataParallel(Net(8, 8).to(DEVICE))
    optimizer = Slow(model.parameters())
    for features in DataLoader(range(10**6), collate_fn=load):  # noqa: B007
        optimizer.step(closure)
        stepped()


def on_a_thread(rank):
    threading.Thread(target=parts, args=(rank,)).start()
    while True:
        time.sleep(0.01)


class Recomputed(torch.nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = checkpoint(layer, x.requires_grad_(), use_reentrant=True)
        return x


def ddp():
    return DistributedDataParallel(layers(6), bucket_cap_mb=0.0002)


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import always_wrap_policy

    device = torch.device("cpu") if DEVICE == "cpu" else torch.cuda.current_device()
    return FullyShardedDataParallel(layers(), auto_wrap_policy=always_wrap_policy, device_id=device)


def fsdp2(count=4):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model, mesh = layers(count), init_device_mesh(DEVICE, (dist.get_world_size(),))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model


class Unseen(torch.optim.SGD):
    """As one that works on `.data` does, it leaves all versions alone."""

    def step(self):
        time.sleep(0.05)


def trains(make_model, make_optimizer=torch.optim.AdamW, passes=1, syncs_each=True):
    def scenario(rank):
        model = make_model()
        optimizer = make_optimizer and make_optimizer(model.parameters())
        while True:
            for at in range(passes):
                syncs = syncs_each or at == passes - 1
                with contextlib.nullcontext() if syncs else model.no_sync():
                    model(batch()).sum().backward()
                time.sleep(0.15 / passes)
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()
            stepped()

    return scenario


def pipeline(rank):
    model, last = layers(), dist.get_world_size() - 1
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        for _ in range(4):
            given = batch()
            if rank:
                dist.recv(given, rank - 1)
            out, gradient = model(given.requires_grad_()), batch()
            if rank < last:
                dist.send(out.detach(), rank + 1)
                dist.recv(gradient, rank + 1)
            out.backward(gradient)
            if rank:
                dist.send(given.grad, rank - 1)
            time.sleep(0.04)
        optimizer.step()
        stepped()


def slowing_loader(rank):
    """All ranks slow down at one batch. One that had fetched further would never wait for data."""

    def load(indices):
        is_slow = os.path.islink("slow_from") and indices[0] >= int(os.readlink("slow_from"))
        time.sleep(0.25 if is_slow else 0.01)  # load
        return torch.ones(4, 8)

    model, due = DistributedDataParallel(layers()), told() if rank == 0 else threading.Event()
    for step, features in enumerate(DataLoader(range(10**6), collate_fn=load, num_workers=2)):
        model(features.to(DEVICE)).sum().backward()
        time.sleep(0.02)
        if due.is_set() and not os.path.islink("slow_from"):
            os.symlink(str(step + 10), "slow_from")  # A link is never read half-written.
        stepped()


def prefetched(rank):
    def read(_):
        time.sleep(1000 if os.path.exists("stuck") else 0.2)  # read
        return torch.ones(4, 8)

    def fetch_ahead():
        for features in DataLoader(range(10**6), collate_fn=read, num_workers=1):
            ready.put(features)

    model, ready = DistributedDataParallel(layers()), queue.Queue(2)
    threading.Thread(target=fetch_ahead).start()
    while True:
        model(ready.get().to(DEVICE)).sum().backward()
        stepped()


def data_behind_the_gpu(rank):
    def load(_):
        time.sleep(0.12)
        return torch.ones(4, 8)

    model, loss = DistributedDataParallel(layers()), batch().sum()
    for features in DataLoader(range(10**6), collate_fn=load):
        loss.item()
        features = features.to(DEVICE)
        gpu.kernel(0.2)
        loss = model(features).sum()
        loss.backward()
        stepped()


def sends_much(rank):
    model, large = DistributedDataParallel(layers()), torch.zeros(8 << 20, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters())
    if DEVICE == "cuda":
        gpu.slow_links(400 << 20)
    while True:
        model(batch()).sum().backward()
        for _ in range(2):
            dist.all_reduce(large)
        optimizer.step()
        large[0].item()
        stepped()


def augment(seconds):
    time.sleep(seconds)  # augment


def one_rank_does_more(rank):
    model = DistributedDataParallel(layers())
    while True:
        time.sleep(0.03)
        augment(0.07 * (rank == 1))
        model(batch()).sum().backward()
        if DEVICE == "cuda":
            batch().sum().item()
        stepped()


def uneven_gpus(rank):
    model = DistributedDataParallel(layers())
    while True:
        gpu.kernel(0.2 if rank == 1 else 0.05)
        loss = model(batch()).sum()
        loss.backward()
        loss.item()
        stepped()


def leaks(rank):
    model, kept = DistributedDataParallel(layers()), []
    while True:
        model(batch()).sum().backward()
        kept.append(torch.ones((1 << 16) * (rank == 1)))
        time.sleep(0.04)
        stepped()


def validate(model):
    for step in range(10**6, 10**6 + 10):  # noqa: B007
        loss = model.module(batch()).sum() * 0 + 9
        time.sleep(0.03)
    return loss


def epochs(rank):
    model, total_loss = DistributedDataParallel(layers()), 0.0
    data = range(40 * dist.get_world_size())
    loader = DataLoader(data, sampler=DistributedSampler(data))
    for epoch in range(100):  # noqa: B007
        for step, _ in enumerate(loader):  # noqa: B007
            loss = model(batch()).sum() * 0 + 0.625
            loss.backward()
            train_loss = 0.5  # noqa: F841
            total_loss += 1
            time.sleep(0.03)
            stepped()
        validate(model)


def compiles(rank):
    def backend(graph, inputs):
        say()
        while True:
            with open("generated", "wb") as file:
                file.write(bytes(1 << 20))

    model = DistributedDataParallel(layers())
    for _ in range(12):
        model(batch()).sum().backward()
    if rank == 1:
        torch.compile(lambda x: x + 1, backend=backend)(batch())
    dist.barrier()


SCENARIOS = {
    **{f.__name__: f for f in (parts, on_a_thread, pipeline, slowing_loader, leaks)},
    **{f.__name__: f for f in (one_rank_does_more, uneven_gpus, epochs, compiles)},
    **{f.__name__: f for f in (prefetched, data_behind_the_gpu, sends_much)},
    "buckets": trains(ddp),
    "accumulation": trains(ddp, torch.optim.SGD, passes=3),
    "accumulation_no_sync": trains(
        lambda: DistributedDataParallel(layers()), None, passes=3, syncs_each=False
    ),
    "uncounted": trains(ddp, Unseen, passes=3),
    "fused": trains(ddp, partial(torch.optim.AdamW, fused=True), passes=3),
    "recomputed": trains(lambda: DistributedDataParallel(Recomputed(*layers()))),
    "fsdp1": trains(fsdp1, passes=2),
    "fsdp2": trains(fsdp2, passes=2),
    "fsdp2_no_optimizer": trains(partial(fsdp2, 40), None),
}


def main():
    dist.init_process_group("gloo") if DEVICE == "cpu" else gpu.join()
    SCENARIOS[sys.argv[1]](dist.get_rank())


gpu.fork_ranks(int(sys.argv[2]), main)
