"""A process with many threads, and no torch, that blocks while it handles an exception."""

import json
import sys
import threading
import traceback

from signals import listen, say

LIMIT = 42


def fail(step, loss, shard, token):
    lock = threading.Lock()
    lock.acquire()
    try:
        {}["label"]  # raise
    except KeyError:
        say()
        lock.acquire()


def tell_stacks():
    """Python's own word on where its other threads are."""
    listen()
    stacks = {
        ident: [(f.filename, f.lineno, f.name) for f in reversed(traceback.extract_stack(frame))]
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    }
    with open("stacks.json", "w") as file:
        json.dump(stacks, file)
    say()


for _ in range(100):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
threading.Thread(target=tell_stacks, name="tells", daemon=True).start()
fail(41, 0.25, [1, 2, 3], "a string")
