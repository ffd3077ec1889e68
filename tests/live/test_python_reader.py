"""Our reader of CPython's memory against Python's own word, on each Python that can be found."""

import itertools
import json
import shutil
import subprocess
import time
from functools import partial

import pytest
from msgspec.structs import asdict

from gputop_dist.model.code import Handled
from gputop_dist.model.stacks import Callee
from gputop_dist.probes.cpython.references import is_library
from gputop_dist.probes.cpython.runtime import find_runtime
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.process import Process
from gputop_dist.probes.torch import tensors
from gputop_dist.probes.training.values import Values
from gputop_dist.sources.local.stacks.follower import StackFollower
from gputop_dist.sources.local.stacks.spied import SpiedThreads
from gputop_dist.sources.local.training.rank import TrainingReader
from scripts import derive_python
from tests.support.jobs import PYTHON, marked_line, wait_until

RELEASES = "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t"


@pytest.fixture(params=["job", *(f"python{release}" for release in RELEASES)])
def python(request):
    found = shutil.which(PYTHON if request.param == "job" else request.param)
    known = [found, "-c", "import sys; sys.exit(sys.version_info < (3, 10))"]
    if not found or subprocess.run(known, capture_output=True).returncode:
        pytest.skip(f"{request.param} is not on the PATH, or is older than 3.10")
    return found


def is_free_threaded(python):
    return b"free-threading" in subprocess.check_output([python, "-VV"])


def test_its_offsets_are_those_of_the_releases_own_headers(work, python):
    if not derive_python.has_headers(python):
        pytest.skip("needs cc, and this Python's headers")
    pid = work.start([python, "libraries.py"]).pid
    work.hear()
    layout = find_runtime(ProcessMemory(pid)).objects.layout
    used, truth = asdict(layout) | asdict(layout.code), derive_python.offsets_of(python)
    if layout.minor == 12:  # It moved within 3.12, and is tried in both places.
        del truth["threads"]
    assert {name: used[name] for name in truth} == truth


def test_it_tells_the_kinds_of_wait_apart(work, python):
    follower = StackFollower(Process.open(work.start([python, "kinds.py"]).pid))
    work.hear()

    def look_until(holds):
        while True:
            follower.look(closely=True)
            threads = {thread.name: thread for thread in follower.stack.threads}
            if all(t.confirmed and t.kernel_wait for t in threads.values()) and holds(threads):
                return threads

    look_until(lambda found: found["polls_briefly"].kernel_wait == "brief_poll")
    threads = look_until(lambda found: found["works"].facts.advanced_at)
    began = threads["retries"].facts.changed_at
    threads = look_until(lambda found: found["retries"].facts.changed_at > began)
    assert threads["retries"].facts.advanced_at is None
    look_until(lambda found: all(found[name].facts.advanced_at for name in ("scores", "counts")))
    assert threads["polls_and_counts"].facts.advanced_at is None
    assert threads["misses_a_file"].facts.exception.message.endswith("directory: missing.bin")
    trainers = {name for name, thread in threads.items() if thread.facts.in_training_loop}
    assert trainers == {"updates"}
    threads = look_until(
        lambda found: found["predicts"].facts.ran_model_at and found["skips"].facts.advanced_at
    )
    assert [name for name, thread in threads.items() if thread.facts.ran_model_at] == ["predicts"]
    assert threads["waits_for_traffic"].kernel_wait == "poll"
    assert threads["save"].kernel_wait == "lock"
    assert threads["polls_a_flag"].facts.awaits == (threads["save"].tid,)
    assert threads["polls_a_queue"].facts.awaits is None
    assert threads["polls_a_queue"].facts.polled_input == "Queue"
    if not is_free_threaded(python):
        work.tell()
        look_until(lambda t: t["works"].kernel_wait == t["retries"].kernel_wait == "gil")


def test_it_agrees_with_python_and_sees_more(work, python):
    process = Process.open(work.start([python, "plain.py"]).pid)
    work.hear()
    follower = StackFollower(process)
    while not (
        follower.stack and sum(t.kernel_wait == "lock" for t in follower.stack.threads) > 100
    ):
        follower.look(closely=True)
        assert follower.is_cheap, follower.problem
    work.tell()
    work.hear()
    wait_until(lambda: len(procfs.thread_ids(process.pid)) == 101)
    follower.look(closely=True)

    def places():
        threads = follower.stack.threads
        return {str(t.ident): [[f.file, f.line, f.function] for f in t.frames] for t in threads}

    main, truth = follower.stack.main, json.loads((work.folder / "stacks.json").read_text())
    assert len(truth) == 101 and places() == truth
    follower.ask_py_spy(native=False)
    assert places() == truth
    assert (main.callee.name, main.callee.receiver) == ("acquire", "lock")
    error = main.facts.exception
    assert error == Handled("KeyError", "label", error.site)
    assert error.site.line == marked_line("plain.py", "raise")
    values = {v.name: v.value for scope in main.facts.scopes for v in scope.variables}
    assert {"step": 41, "loss": 0.25, "len(shard)": 3, "LIMIT": 42}.items() <= values.items()
    assert "token" not in values


def test_every_look_at_a_loop_of_many_lines_finds_one_of_them(work, python):
    process = Process.open(work.start([python, "many_lines.py"]).pid)
    work.hear()
    lines = range(marked_line("many_lines.py", "loop"), marked_line("many_lines.py", "end") + 1)
    follower, spied = StackFollower(process), SpiedThreads(process)
    while not (follower.stack and follower.stack.main.frames[0].line in lines):
        follower.look()
    for _ in range(200):
        follower.look()
        main = follower.stack.main
        assert main.confirmed and main.frames[0].line in lines
    if not is_free_threaded(python):
        looks = [spied.look(time.time(), False)[0] for _ in range(5)]
        assert [main.confirmed for main in looks] == [False, True, True, True, True]


def test_a_short_loop_is_seen_to_run_though_looks_catch_it_at_one_instruction(work):
    follower = StackFollower(Process.open(work.start([PYTHON, "short_loop.py"]).pid))
    work.hear()

    def is_seen_to_run():
        follower.look(closely=True)
        return follower.stack.main.looping

    while not is_seen_to_run():
        pass
    # A host that gives the job no CPU for a while may cost a few looks.
    assert sum(is_seen_to_run() for _ in range(200)) >= 195


def test_it_tells_a_call_that_was_given_only_what_is_on_the_cpu(work):
    pid = work.start([PYTHON, "on_tensors.py"]).pid
    addresses = map(int, work.hear().split())
    memory = ProcessMemory(pid)
    assert [tensors.is_on_cpu(memory, address) for address in addresses] == [True, False]
    follower, found = StackFollower(Process.open(pid)), {}
    while not found.keys() >= {"matrix_power", "linalg_eigh"}:
        follower.look(closely=True)
        found |= {t.callee.name: t.callee for t in follower.stack.threads if t.callee}
    assert found["matrix_power"] == Callee("matrix_power", "TensorBase", on_host=True)
    assert found["linalg_eigh"] == Callee("linalg_eigh", "TensorBase", on_host=False)


def test_it_samples_frames_progress_and_the_collector(work, python):
    pid = work.start([python, "counting.py"]).pid
    work.hear()
    memory = ProcessMemory(pid)
    runtime, passes = find_runtime(memory), itertools.count(1)
    reader = TrainingReader(pid, runtime, lambda: next(passes))
    spots = (reader.look(10.0 * look, pid, False) for look in itertools.count(1))
    spot = next(spot for spot in spots if spot.frames[0].function == "listen")
    assert [frame.function for frame in spot.frames[1:]] == ["backward", "train", "<module>"]
    assert (spot.part, spot.frames[1].line) == ("other", marked_line("counting.py", "wait"))
    progress = reader.progress
    assert (progress.step, progress.epoch, progress.loss) == (40, 3, 0.25)
    assert (progress.total_steps, progress.done) == (None, pytest.approx(0.34))
    work.tell()
    work.hear()
    assert next(spots).part == "gc"


def test_a_job_with_no_backward_pass_has_a_step_and_no_more(work, python):
    pid, seen = work.start([python, "untrained.py"]).pid, []
    for _ in range(3):
        work.hear()
        reader = TrainingReader(pid, find_runtime(ProcessMemory(pid)), lambda: 0)
        spots = map(partial(reader.look, tid=pid, uses_gpu=False), itertools.count(10.0, 10.0))
        next(spot for spot in spots if spot and spot.frames[0].function == "listen")
        seen.append(reader.progress)
        work.tell()
    assert [found and (found.step, found.source, found.loss) for found in seen] == [
        (7, "`step` in generate()", None),
        None,
        None,
    ]


def test_a_range_has_as_many_steps_whether_it_counts_from_one_or_resumes(work, python):
    pid, seen = work.start([python, "ranges.py"]).pid, []
    for _ in range(3):
        work.hear()
        reader = TrainingReader(pid, find_runtime(ProcessMemory(pid)), itertools.count(1).__next__)
        spots = map(partial(reader.look, tid=pid, uses_gpu=False), itertools.count(10.0, 10.0))
        next(spot for spot in spots if spot and spot.frames[0].function == "listen")
        next(spots)
        seen.append((reader.progress.step, reader.progress.total_steps))
        work.tell()
    assert seen == [(5, 2000), (505, 2000), (505, 2000)]


@pytest.mark.no_torch
def test_progress_keeps_up_where_backward_passes_cannot_be_counted(work):
    (work.folder / "epochs.py").write_text("""if True:
        import signals
        def train(model):
            for epoch in range(9):
                for step in range(2):
                    model and model.backward()
                    signals.say()
                    signals.listen()
        train(None)
    """)
    pid, seen = work.start([PYTHON, "epochs.py"]).pid, []
    work.hear()
    reader = TrainingReader(pid, find_runtime(ProcessMemory(pid)), lambda: None)
    spots = map(partial(reader.look, tid=pid, uses_gpu=False), itertools.count(10.0, 10.0))
    for _ in range(3):
        next(spot for spot in spots if spot and spot.frames[0].function == "listen")
        seen.append((reader.progress.epoch, reader.progress.step))
        work.tell()
        work.hear()
    assert seen == [(0, 0), (0, 1), (1, 0)]


def test_it_tells_a_loop_that_fetches_its_batch_from_other_iterating(work, python):
    pid, seen = work.start([python, "feeding.py"]).pid, []
    stop = work.hear()
    memory = ProcessMemory(pid)
    reader = TrainingReader(pid, find_runtime(memory), lambda: None)
    spots = (reader.look(10.0 * look, pid, False) for look in itertools.count(1))
    while stop != "done":
        spot = next(spot for spot in spots if spot and spot.frames[0].function == "listen")
        seen.append((stop, spot.part))
        work.tell()
        stop = work.hear()
    assert len(seen) == 16
    assert seen == [(stop, stop.partition(":")[0]) for stop, _ in seen]


def test_a_variable_is_read_anew_wherever_it_is_kept(work, python):
    script = """if True:
        import signals
        epoch = 3
        def train(step, loss):
            signals.say()
            signals.listen()
            return epoch, lambda: step
        train(700, 0.5)
    """
    pid = work.start([python, "-c", script]).pid
    work.hear()
    runtime = find_runtime(ProcessMemory(pid))
    wait_until(lambda: procfs.stat(pid).state == "S")
    read = partial(Values(runtime.objects).variable, runtime.frames(runtime.threads()[0])[-2])
    assert list(map(read, ("step", "loss", "epoch", "other"))) == [700, 0.5, 3, None]


def test_only_the_users_modules_are_searched(work, python):
    pid = work.start([python, "libraries.py"]).pid
    work.hear()
    runtime = find_runtime(ProcessMemory(pid))
    wait_until(lambda: procfs.stat(pid).state == "S")
    held = runtime.frames(runtime.threads()[0])[-1].globals
    found = [is_library(runtime.objects, held[name]) for name in ("signals", "json", "time")]
    assert found == [False, True, True]
