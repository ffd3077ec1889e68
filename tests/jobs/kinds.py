"""A thread in each kind of wait, named after it. The last takes the GIL, and keeps it."""

import ctypes
import queue
import select
import socket
import threading
import time

from signals import listen, say

ours, theirs = socket.socketpair()
requests = queue.Queue()


class Saver:
    pending = True

    def save(self):
        threading.Event().wait()
        self.pending = False


def polls_a_flag(saver):
    def poll():
        while saver.pending:
            time.sleep(60)

    poll()


def polls_a_queue():
    while requests.empty():
        time.sleep(60)


def polls_briefly():
    while True:
        select.select([ours], [], [], 0.02)


def waits_for_traffic():
    select.select([ours], [], [], 60)


def works():
    for _ in range(100_000):
        time.sleep(0.01)


def retries():
    for _ in range(100_000):
        time.sleep(0.01)
        if not Saver.pending:
            break


def start(target, *arguments):
    threading.Thread(target=target, args=arguments, name=target.__name__, daemon=True).start()


the_saver = Saver()
start(the_saver.save)
start(polls_a_flag, the_saver)
for function in (polls_a_queue, polls_briefly, waits_for_traffic, works, retries):
    start(function)
say()
listen()
ctypes.PyDLL(None).pause()
