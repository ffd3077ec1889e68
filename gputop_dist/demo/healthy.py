"""Ordinary training."""

import toy

toy.start()
model = toy.model()
for _, batch in toy.batches():
    model(batch).sum().backward()
