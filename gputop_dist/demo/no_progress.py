"""One process with a thread for each replica, as in DataParallel. One never gets its weights."""

import threading

import torch

weights_copied = threading.Event()


def replica(index: int) -> None:
    if index == 1:
        weights_copied.wait()
    torch.randn(256, 64).sum()


threads = [threading.Thread(target=replica, args=(index,)) for index in range(2)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
