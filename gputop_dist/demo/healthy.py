"""Ordinary training."""

import torch
import toy

STEPS = 20_000

toy.start()
model = toy.model()
optimizer = torch.optim.SGD(model.parameters(), lr=2e-4)
weights = torch.linspace(-0.2, 0.2, 64).unsqueeze(1)
for step in range(STEPS):
    batch = torch.randn(256, 64)
    loss = (model(batch) - batch @ weights).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0 and torch.distributed.get_rank() == 0:
        print(f"step {step}")
