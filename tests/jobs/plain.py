"""A process with many threads, and no torch, that blocks while it handles an exception."""

import threading

from signals import say

LIMIT = 42


def fail(step, loss, shard, token):
    lock = threading.Lock()
    lock.acquire()
    try:
        {}["label"]  # raise
    except KeyError:
        say()
        lock.acquire()


for _ in range(100):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
fail(41, 0.25, [1, 2, 3], "a string")
