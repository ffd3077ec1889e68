"""How a test job and its test signal to each other."""

import os
import threading

_HERE = os.environ["TEST_WORKPLACE"]


def say(text="ready"):
    with open(f"{_HERE}/said", "w") as pipe:
        pipe.write(f"{text}\n")


def listen():
    with open(f"{_HERE}/told", "rb", buffering=0) as pipe:
        pipe.read(1)


def told():
    """An event that is set when the test says so, for a job that must keep running till then."""
    event = threading.Event()
    threading.Thread(target=lambda: (listen(), event.set()), daemon=True).start()
    return event


def end_well():
    """A gloo thread that frees a tensor while Python shuts down aborts its process, now and then.

    That is pytorch/pytorch#179291.
    """
    os._exit(0)
