"""A running job changes while it is read, and one failed read must cost no more than itself."""

import itertools
import os
from unittest.mock import Mock

import pytest

from gputop_dist.probes.cpython.runtime import find_runtime
from gputop_dist.probes.cpython.secret_variables import secret_variables
from gputop_dist.probes.cpython.walker import Walk, Walker
from gputop_dist.probes.linux import procfs, threads
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory
from gputop_dist.probes.process import Process
from gputop_dist.sources.local.stacks.follower import StackFollower
from gputop_dist.sources.local.training.rank import TrainingReader
from gputop_dist.sources.local.training.workers import WorkerReader
from tests.support.jobs import PYTHON, wait_until

pytestmark = pytest.mark.no_torch


class MemoryWithFreedObject(ProcessMemory):
    """No real job can be made to free an object between two given reads."""

    freed = 0

    def read(self, address, size):
        if address == self.freed + 8:
            raise BadRead("not a type")
        return super().read(address, size)


def frames_of(runtime):
    (thread,) = runtime.threads()
    return runtime.frames(thread)


@pytest.fixture
def job(work):
    """Its memory, its interpreter, and the addresses of its loss and its globals."""
    memory = MemoryWithFreedObject(work.start([PYTHON, "replacing.py"]).pid)
    loss, variables = map(int, work.hear().split())
    runtime = find_runtime(memory)
    wait_until(lambda: procfs.stat(memory.pid).state == "S")
    return memory, runtime, loss, variables


def test_a_replaced_variable_does_not_hide_the_engine(job):
    memory, runtime, memory.freed, _ = job
    reader = TrainingReader(memory.pid, runtime, itertools.count(1).__next__)
    reader.look(10.0, memory.pid, False)
    assert (reader.progress.step, reader.progress.loss) == (10, None)


def test_a_search_that_was_cut_short_is_made_again_at_the_next_look(job):
    memory, runtime, _, memory.freed = job
    reader = TrainingReader(memory.pid, runtime, itertools.count(1).__next__)
    reader.look(10.0, memory.pid, False)
    assert reader.progress is None
    memory.freed = 0
    reader.look(10.05, memory.pid, False)
    assert (reader.progress.step, reader.progress.loss) == (10, 5.0)


def test_a_number_that_is_replaced_in_mid_read_is_not_taken_from_its_old_place(
    job, work, monkeypatch
):
    memory, runtime, loss, _ = job
    read, pending = memory.read, {loss + 16}

    def read_after_a_step(address, size):
        if any(address <= at < address + size for at in pending):
            pending.clear()
            work.tell()
            work.hear()
        return read(address, size)

    monkeypatch.setattr(memory, "read", read_after_a_step)
    reader = TrainingReader(memory.pid, runtime, itertools.count(1).__next__)
    reader.look(10.0, memory.pid, False)
    assert reader.progress.loss == 41 / 8


def test_a_stack_that_stays_torn_is_not_taken_for_the_end_of_the_program(job, monkeypatch):
    memory, runtime, _, _ = job
    reader = TrainingReader(memory.pid, runtime, itertools.count(1).__next__)
    reader.look(10.0, memory.pid, False)
    before, walks = reader.progress, itertools.cycle([BadRead(), Walk(), BadRead()])
    monkeypatch.setattr(Walker, "walk", Mock(side_effect=walks))
    with pytest.raises(BadRead):
        reader.look(10.05, memory.pid, False)
    assert reader.progress == before


def test_a_figure_is_dropped_only_once_it_stays_away(job):
    memory, runtime, _, _ = job
    reader = TrainingReader(memory.pid, runtime, itertools.count(1).__next__)
    reader.look(10.0, memory.pid, False)
    memory.freed, steps = frames_of(runtime)[-2].variables["engine"], []
    for look in range(10):
        reader.look(20 + look / 20, memory.pid, False)
        steps.append(reader.progress.step)
    assert (steps[:3], steps[-1]) == ([10] * 3, None)


def test_a_replaced_variable_does_not_hide_a_secret(job):
    memory, runtime, memory.freed, _ = job
    found = secret_variables(frames_of(runtime), runtime.objects)
    assert set(found) == {("api_key", "correct-horse-battery")}


def test_a_worker_that_had_no_interpreter_at_the_first_look_is_read_later(work):
    worker = work.start(["sh", "-c", f'read go; exec "{PYTHON}" worker_loop.py'])
    reader = WorkerReader()
    assert reader.look([worker.pid]) is None
    worker.stdin.close()
    work.hear()
    spot, _ = wait_until(lambda: reader.look([worker.pid]))
    assert (spot.part, reader.confirmed) == ("data", {worker.pid})


@pytest.mark.parametrize(("state", "awaits_it"), [("running", True), ("blocked", False)])
def test_a_thread_that_polls_for_a_lock_has_it_between_its_sleeps_too(work, state, awaits_it):
    follower = StackFollower(Process.open(work.start([PYTHON, "polls_a_lock.py", state]).pid))
    work.hear()

    def settled():
        follower.look(closely=True)
        main = follower.stack.main
        return main.confirmed and bool(main.kernel_wait) != awaits_it and main

    lock = wait_until(settled).facts.lock
    assert (lock and lock.path) == (f"{work.folder}/lock" if awaits_it else None)


@pytest.mark.parametrize(("mode", "holds"), [("w", True), ("r", False)])
def test_a_waiter_that_reads_a_soft_lock_is_not_taken_for_its_holder(work, mode, holds):
    follower = StackFollower(Process.open(work.start([PYTHON, "polls_a_lock.py", "running"]).pid))
    work.hear()
    with open(work.folder / "lock", mode):
        lock = wait_until(lambda: follower.look() or follower.stack.main.facts.lock)
    assert (lock.holder and lock.holder.pid) == (os.getpid() if holds else None)


def test_a_thread_that_is_caught_between_two_sleeps_still_sleeps(work, monkeypatch):
    pid = work.start([PYTHON, "polls_a_lock.py", "asleep"]).pid
    follower = StackFollower(Process.open(pid))
    work.hear()

    def wait_at_a_look():
        follower.look(closely=True)
        return follower.stack.main.kernel_wait

    wait_until(lambda: wait_at_a_look() == "sleep")
    ran = threads.runtime(pid, pid)
    wait_until(lambda: threads.runtime(pid, pid) != ran)
    # A real thread is awake too briefly to be caught on purpose.
    caught = iter(["", "gil", "sleep"])
    monkeypatch.setattr(threads, "kernel_wait", lambda *_: next(caught, "sleep"))
    assert wait_at_a_look() == "sleep"
