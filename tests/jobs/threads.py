"""One process with a thread for its replica, as in DataParallel."""

import threading

import torch
from signals import say


def replica():
    torch.ones(1)
    say()
    threading.Event().wait()  # replica


thread = threading.Thread(target=replica)
thread.start()
thread.join()  # main
