"""A loop with no torch, for any Python: it stands in a collection of garbage, when it is told."""

import gc
import threading

from signals import listen, say


class Slow:
    def __del__(self):
        say()
        threading.Event().wait()


class Loss(float):
    def backward(self):
        say()
        listen()  # wait
        cycle = Slow()
        cycle.own = cycle
        del cycle
        gc.collect()


def train(epoch):
    running_loss = train_loss = 0.0
    for step in range(40, 100):  # noqa: B007
        loss_value = 0.25  # noqa: F841
        train_loss += 1
        running_loss += 1
        Loss().backward()


for epoch in range(3, 10):
    train(epoch)
