"""One rank's data takes longer to prepare, and the whole job goes at its pace."""

import time

import toy


def augment(slowly: bool) -> None:
    time.sleep(0.12 if slowly else 0.01)


rank, last = toy.start()
model = toy.model()
for _, batch in toy.batches():
    augment(slowly=rank == 1)
    model(batch).sum().backward()
