"""A loader's workers are forked while a lock is held, so in them it is never released."""

import threading

import torch
import toy

cache_lock = threading.Lock()


class Samples:
    def __len__(self) -> int:
        return 48

    def __getitem__(self, index: int) -> torch.Tensor:
        with cache_lock:
            return torch.randn(64)


rank, last = toy.start()
model = toy.model()
loader = torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork")
for epoch in range(100):
    if (rank, epoch) == (last, 1):
        with cache_lock:
            samples = iter(loader)
    else:
        samples = iter(loader)
    for sample, (_, noise) in zip(samples, toy.batches(), strict=False):
        model(sample + noise).sum().backward()
