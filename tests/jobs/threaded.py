"""Jobs whose threads, variables or settings tell the story: threaded.py SCENARIO RANKS."""

import asyncio
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from signals import listen, say

FAULT_STEP = 20
API_KEY = "planted-in-a-global"


def train(rank, fault, batches=10**9):
    _token = "planted-in-a-local"
    weight = torch.ones(4, requires_grad=True)
    for step in range(batches):
        if step == FAULT_STEP and rank == 1:
            say()
            fault()
        weight.sum().backward()
        dist.all_reduce(weight.grad)  # reduce
        time.sleep(0.005)


def block():
    threading.Event().wait()  # block


def aside(target, *arguments, **options):
    thread = threading.Thread(target=target, args=arguments, daemon=True, **options)
    thread.start()
    return thread


def on_a_thread(rank):
    aside(train, rank, block)
    while True:
        sum(range(100_000))
        time.sleep(0.001)


def beside_a_busy_thread(rank):
    def burn():
        while True:
            sum(range(100_000))
            time.sleep(0.001)

    aside(burn)
    train(rank, block)


def beside_a_heartbeat(rank):
    def beat(group):
        while True:
            dist.all_reduce(torch.ones(1), group=group)
            time.sleep(0.05)

    aside(beat, dist.new_group())
    train(rank, block)


def joins_a_stuck_thread(rank):
    train(rank, lambda: aside(block).join())


def producer_died(rank):
    def consume():
        batches, producer = queue.Queue(), aside(int, name="producer")
        producer.join()
        batches.get()  # consume

    train(rank, consume)


def handles(rank):
    def fault():
        try:
            {}["label"]  # raise
        except KeyError:
            block()

    train(rank, fault)


def fewer_batches(rank):
    batches = FAULT_STEP + (1 if rank == 1 else 2)
    train(rank, int, batches)
    block()


def store_victim(rank):
    store = dist.distributed_c10d._get_default_store()
    train(rank, int, FAULT_STEP + 1)
    if rank == 1:
        block()
    if rank == 0:
        store.get("never")
    dist.barrier()


def swallows(rank):
    weight = torch.ones(4, requires_grad=True)
    weight.register_hook(lambda gradient: dist.all_reduce(gradient.clone()))
    for step in range(10**9):
        dist.all_gather([torch.ones(4), torch.ones(4)], torch.ones(4))
        if (rank, step) == (1, 2):
            say()
            continue
        weight.sum().backward()


class Uploader:
    def __init__(self):
        self.is_done, self.due = False, threading.Event()

    def run(self):
        self.due.wait()
        while self.due.is_set():
            sum(range(100_000))
        self.is_done = True


def polls_for_a_thread(rank):
    def fault():
        uploader.due.set()
        while thread.is_alive():
            time.sleep(0.2)

    thread = aside((uploader := Uploader()).run)
    train(rank, fault)


def polls_for_a_future(rank):
    def fault():
        uploader.due.set()
        while not future.done():
            time.sleep(0.2)

    future = ThreadPoolExecutor().submit((uploader := Uploader()).run)
    train(rank, fault)


def polls_for_a_flag(rank):
    def fault():
        uploader.due.set()
        while not uploader.is_done:
            time.sleep(0.2)

    aside((uploader := Uploader()).run)
    train(rank, fault)


def retries_beside_a_busy_thread(rank):
    def fault():
        uploader.due.set()
        for _ in range(10_000):
            if os.path.exists("never"):
                break
            time.sleep(0.1)  # retry

    aside((uploader := Uploader()).run)
    train(rank, fault)


def works_through_a_list(rank):
    def fault():
        for _ in range(10_000):
            time.sleep(0.1)

    train(rank, fault)


def beside_a_busy_child(rank):
    def fault():
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        block()

    train(rank, fault)


def ticks(rank):
    async def tick():
        while True:
            await asyncio.sleep(0.01)

    train(rank, lambda: asyncio.run(tick()))  # tick


def side_threads_part(rank):
    def beat(group):
        for _ in range(FAULT_STEP if rank == 1 else 10**9):
            dist.all_reduce(torch.ones(1), group=group)
        say()

    aside(beat, dist.new_group())
    train(0, int)


def goes_on_alone(rank):
    for step in range(10**9):
        if rank < 2:
            exchange = dist.irecv if rank == 0 else dist.isend
            exchange(torch.ones(1), 1 - rank).wait()
        if step == FAULT_STEP and rank == 0:
            say()
        elif step == FAULT_STEP:
            dist.all_reduce(torch.ones(4))


def reduces_until(step):
    for _ in range(step):
        dist.all_reduce(torch.ones(4))


def issuer_dies(rank):
    aside(reduces_until, FAULT_STEP if rank == 1 else 10**9)
    if rank == 1:
        say()
    while True:
        time.sleep(0.5)  # outlive


def works_aside(rank):
    def work(group):
        while True:
            dist.all_reduce(torch.ones(1), group=group)
            time.sleep(0.05 * rank)  # So rank 0 is nearly always found inside its call.

    reduces_until(FAULT_STEP)
    aside(work, dist.new_group())
    if rank == 1:
        say()
    block()


def short_timeout(rank):
    group = dist.new_group(timeout=timedelta(seconds=6))
    train(rank, listen, FAULT_STEP + 1)
    if rank == 1:
        block()
    dist.barrier(group)


def under_ddp(rank):
    def fit():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        for step in range(10**9):
            if (rank, step) == (1, FAULT_STEP):
                say()
                block()
            model(torch.ones(4)).sum().backward()  # backward

    aside(fit, name="trainer").join()


def endless(rank):
    def go_round():
        tries = 0
        while tries < 3:
            tries = (tries + 1) % 2

    train(rank, go_round)


def fills_memory(rank):
    """It grows by the clock, so a smaller share of a core does not make it grow more slowly."""

    def go_round(kept, began):
        while True:
            kept[0].extend(bytes(int((time.monotonic() - began) * (8 << 20)) - len(kept[0])))

    train(rank, lambda: go_round([bytearray()], time.monotonic()))


def serve(rank):
    ours, _theirs = socket.socketpair()
    for request in range(10**9):
        if rank == 0 and request == FAULT_STEP:
            say()
            ours.recv(1)  # request
        dist.broadcast(torch.ones(4), src=0)


def serve_by_polling(rank):
    requests = queue.Queue()
    for request in range(10**9):
        if rank == 0 and request == FAULT_STEP:
            say()
            while requests.empty():
                time.sleep(0.05)  # ask
        dist.broadcast(torch.ones(4), src=0)


def input_in_training(rank):
    ours, _theirs = socket.socketpair()
    train(rank, lambda: ours.recv(1))


def forked(rank, size):
    if "OWN_PORTS" in os.environ:
        os.environ["MASTER_PORT"] = os.environ["OWN_PORTS"].split()[rank]
    dist.init_process_group("gloo", rank=rank, world_size=size)
    globals()[sys.argv[1]](rank)


size = int(sys.argv[2])
if "RANK" in os.environ:
    forked(int(os.environ["RANK"]), size)
else:
    torch.multiprocessing.start_processes(forked, (size,), size, start_method="fork")
