"""One rank is killed, and torchrun ends the others."""

import os
import signal

import toy

rank, last = toy.start()
model = toy.model()
for step, batch in toy.batches():
    if (rank, step) == (1, toy.STEPS_BEFORE_TROUBLE):
        os.kill(os.getpid(), signal.SIGKILL)
    model(batch).sum().backward()
