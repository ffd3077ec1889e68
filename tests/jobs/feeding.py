"""Loops with no torch, for any Python. At each stop it says which part that is, and waits."""

import contextlib
import os

from signals import listen, say


def stop(text):
    say(text)
    listen()


def as_if_in(file, source, folder="/env/site-packages"):
    """It waits in frames of that file, so that none of the job's own is further in."""
    names = {"say": say, "told": f"{os.environ['TEST_WORKPLACE']}/told"}
    waiting = "def listen(): open(told, 'rb', 0).read(1)\ndef stop(text): say(text); listen()\n"
    exec(compile(waiting + source, f"{folder}/{file}", "exec"), names)
    return names


autograd = as_if_in("torch/autograd/__init__.py", "def backward(text): stop(text)")
serialization = as_if_in("torch/serialization.py", "def load(text): stop(text)")
pool = as_if_in("multiprocessing/pool.py", "def next(text): stop(text)", "/env/lib/python3.11")
bar = as_if_in("tqdm/std.py", "def __iter__(text): yield stop(text)")


class Loss:
    def backward(self):
        pass


def stopping(text, stop=stop):
    stop(text)
    yield 1


def get_batch():
    stop("data: a function that is known to make batches")


def helper(batches):
    return next(batches, None)


@contextlib.contextmanager
def context():
    stop("other: a context manager's generator")
    yield


def plain():
    for _ in enumerate(stopping("data: the loop's generator")):
        if _ is None:
            continue
        for _ in stopping("other: an inner loop"):
            pass
        next(stopping("data: torch.load in a generator", serialization["load"]))
        serialization["load"]("checkpoint: torch.load in the loop")
        helper(stopping("data: next, in a helper"))
        list(stopping("other: a list of a generator"))
        stop(next(iter(["other: a call that has next in its argument"])))
        get_batch()
        with context():
            Loss().backward()


def over(batches):
    for _ in batches:
        Loss().backward()


def step():
    autograd["backward"]("backward: in a function of its own")


def steps():
    step()
    yield from stopping("other: a generator that runs the steps itself")


def with_a_step_function():
    def batches():
        yield 1
        stop("data: the generator of a loop that was seen to train")

    for _ in batches():
        step()


plain()
over(map(pool["next"], ["data: a pool's results"]))
over(bar["__iter__"]("other: a progress bar"))
with_a_step_function()
for _ in steps():
    pass
next(stopping("data: next, at a module's level"))
say("done")
