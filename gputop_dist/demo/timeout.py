"""One rank blocks, and torch's timeout then ends a rank that only waited for it."""

import queue

import toy

rank, last = toy.start(timeout_seconds=20)
model = toy.model()
results: queue.Queue[float] = queue.Queue()
for step, batch in toy.batches():
    if (rank, step) == (last, toy.STEPS_BEFORE_TROUBLE):
        results.get()
    model(batch).sum().backward()
