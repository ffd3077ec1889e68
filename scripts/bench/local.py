"""gputop-dist on a real 8-rank job, beside py-spy, pystack and nvitop.

Usage: python -m scripts.bench.local [targets] [floors] [recording] [growth]. The default is all.
"""

import contextlib
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.gpus import GIB, StandInGpus
from tests.support.jobs import Workplace, torchrun
from tests.support.terminal import Terminal
from tests.support.tool import TOOL

BIN = Path(sys.executable).parent
_SETTLE_SECONDS, _WATCH_SECONDS = 5, 20
_REPEATS, _COST_TURNS = 9, 8
_ROUNDS, _ROUND_SECONDS = 10, 2.0
_EMPTY_SCREEN = """
from textual.app import App
from textual.widgets import Footer
class Empty(App):
    BINDINGS = [("q", "quit", "quit")]
    def compose(self): yield Footer()
Empty().run()
"""


class Job:
    def __init__(self, work: Workplace, ranks: int, rate: float, groups: int) -> None:
        self.work = work
        (work.folder / "steps").write_bytes(bytes(8))
        self.launcher = work.start(
            torchrun(ranks, Path(__file__).with_name("job.py"), rate, groups)
        )
        while self.steps() < 40:
            time.sleep(0.1)
        self.ranks = [child.pid for child in self.launcher.children()]
        gpus = StandInGpus(work.folder / "gpus")
        gpus.set(*({"pids": {pid: 17 * GIB}} for pid in self.ranks))
        self.with_gpus = ["env", *(f"{name}={value}" for name, value in gpus.variables.items())]

    def steps(self) -> int:
        return int.from_bytes((self.work.folder / "steps").read_bytes(), "little")

    def hang(self) -> None:
        (self.work.folder / "hang").touch()
        time.sleep(_SETTLE_SECONDS)

    def attach(self, *options: object) -> list[object]:
        return [*self.with_gpus, TOOL, "attach", self.launcher.pid, *options]

    def nvitop(self) -> list[object]:
        return [*self.with_gpus, BIN / "nvitop", "--interval", 1]

    @contextlib.contextmanager
    def screen(self, command: Sequence[object]) -> Iterator[Terminal]:
        folder = Path(tempfile.mkdtemp(dir=self.work.folder))
        with contextlib.closing(Terminal(command, 160, 45, folder)) as terminal:
            yield terminal
            terminal.press("q")
            terminal.wait_for("exit status")

    @contextlib.contextmanager
    def headless(self, *options: object, source: Path | None = None) -> Iterator[psutil.Process]:
        """`source` holds another copy of the package to run."""
        prefix = ["env", f"PYTHONPATH={source}"] if source else []
        command = [*prefix, *self.attach("--json", *options)]
        monitor = self.work.start(command, stdout=subprocess.DEVNULL)
        yield monitor
        monitor.terminate()
        monitor.wait()


@contextlib.contextmanager
def running(ranks: int = 8, rate: float = 20, groups: int = 1) -> Iterator[Job]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Workplace(Path(folder))) as work,
    ):
        yield Job(work, ranks, rate, groups)


class Cost(NamedTuple):
    cpu_share: float
    memory: int

    def __str__(self) -> str:
        return f"{self.cpu_share:.1%} of a core, {self.memory / 1e6:.0f} MB"


def cost(process: psutil.Process, settle_seconds: float = _SETTLE_SECONDS) -> Cost:
    """CPU and resident memory, with those of its children, living or ended."""

    def family() -> list[psutil.Process]:
        return [process, *(p for p in process.children() if p.name() != "py-spy")]

    time.sleep(settle_seconds)
    before = sum(sum(member.cpu_times()[:4]) for member in family())
    time.sleep(_WATCH_SECONDS)
    used = sum(sum(member.cpu_times()[:4]) for member in family()) - before
    memory = sum(member.memory_info().rss for member in family())
    return Cost(used / _WATCH_SECONDS, memory)


def seconds_for(*commands: Sequence[object]) -> float:
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
        if done.returncode != (3 if TOOL in command else 0):
            sys.exit(f"{command} ended with {done.returncode}: {done.stderr.decode()}")
    return time.perf_counter() - start


def medians(*timings: Callable[[], float]) -> list[float]:
    """They take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[timing() for timing in timings] for _ in range(_REPEATS)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def ratio_row(figure: str, ours: float, other: str, theirs: float, form: str, most: float) -> None:
    beside = f"{other}: {form.format(theirs)}"
    row(figure, form.format(ours), beside, f"{ours / theirs:.2f}", f"{most:g} times at most")


def seconds_to(job: Job, command: Sequence[object], pattern: str) -> float:
    start = time.perf_counter()
    with job.screen(command) as terminal:
        terminal.wait_for(pattern)
        return time.perf_counter() - start


def first_screens(job: Job) -> None:
    frame, whole, theirs = medians(
        partial(seconds_to, job, job.attach(), r"^ +7 "),
        partial(seconds_to, job, job.attach(), r"(?s)^ +7 .*running.* quit"),
        partial(seconds_to, job, job.nvitop(), rf"\b{job.ranks[-1]}\b"),
    )
    ratio_row("First screen with all ranks", frame, "nvitop", theirs, "{:.2f} s", 1.5)
    row("The same, until it takes keys", f"{whole:.2f} s", "", f"{whole / theirs:.2f}", "")


def lasting_costs(job: Job) -> None:
    """All three run at once, so that a slow spell of the machine falls on all of them."""

    def turns(process: psutil.Process) -> list[Cost]:
        return [cost(process), *(cost(process, 0) for _ in range(_COST_TURNS - 1))]

    with (
        job.headless() as monitor,
        job.screen(job.attach()) as ours,
        job.screen(job.nvitop()) as theirs,
        ThreadPoolExecutor() as pool,
    ):
        ours.wait_for("running")
        theirs.wait_for("NVITOP")
        shown = (psutil.Process(terminal.shell_pid).children()[0] for terminal in (ours, theirs))
        headless, screen, nvitop = pool.map(turns, (monitor, *shown))

    def cpu(costs: list[Cost]) -> float:
        return statistics.median(each.cpu_share for each in costs)

    def memory(costs: list[Cost]) -> str:
        early, middle, late = (costs[at].memory / 1e6 for at in (0, _COST_TURNS // 2, -1))
        return f"{early:.1f}, {middle:.1f}, {late:.1f} MB"

    ratio_row("CPU, headless", cpu(headless), "nvitop", cpu(nvitop), "{:.2%}", 1)
    ratio_row("CPU, with the screen", cpu(screen), "nvitop", cpu(nvitop), "{:.2%}", 1.5)
    turn_ends = (1, _COST_TURNS // 2 + 1, _COST_TURNS)
    when = ", ".join(str(_SETTLE_SECONDS + turn * _WATCH_SECONDS) for turn in turn_ends)
    for name, costs, most in (("headless", headless, 35), ("with the screen", screen, 55)):
        beside = f"nvitop: {memory(nvitop)}"
        row(f"Memory after {when} s, {name}", memory(costs), beside, "", f"{most} MB, and flat")


def old_hang(job: Job) -> None:
    job.hang()
    py_spy = [BIN / "py-spy", "dump", "--subprocesses", "--pid", job.launcher.pid]
    ours, spied, stacked = medians(
        partial(seconds_for, job.attach("--once", "--hang-after=3")),
        partial(seconds_for, py_spy),
        partial(seconds_for, *([BIN / "pystack", "remote", pid] for pid in job.ranks)),
    )
    ratio_row("`attach --once` on an old hang", ours, "py-spy", spied, "{:.3f} s", 2)
    row("", "", f"pystack on each rank: {stacked:.3f} s", f"{ours / stacked:.2f}", "")


def effect_on_throughput() -> None:
    """The monitor stays attached, and is suspended for the rounds without it."""
    with running(rate=0) as job, job.headless() as monitor:
        time.sleep(_SETTLE_SECONDS)
        rates: dict[bool, list[float]] = {True: [], False: []}
        for watched in random.Random(0).sample([True, False] * _ROUNDS, 2 * _ROUNDS):
            for member in (monitor, *monitor.children()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.resume() if watched else member.suspend()
            before, start = job.steps(), time.perf_counter()
            time.sleep(_ROUND_SECONDS)
            rates[watched].append((job.steps() - before) / (time.perf_counter() - start))
        for member in (monitor, *monitor.children()):
            member.resume()
    alone, beside = statistics.fmean(rates[False]), statistics.fmean(rates[True])
    noise = 2.1 * (sum(map(statistics.variance, rates.values())) / _ROUNDS) ** 0.5 / alone
    change = f"{beside / alone - 1:+.1%} +- {noise:.1%} (95%)"
    row("Effect on throughput", change, f"alone: {alone:.0f} a second", "", "within the noise")


def targets() -> None:
    row("8 ranks", "gputop-dist", "Beside it", "Ratio", "Target")
    row(*["---"] * 5)
    with running() as job:
        first_screens(job)
        lasting_costs(job)
        old_hang(job)
    effect_on_throughput()


def memory_of(process: psutil.Process) -> str:
    """The proportional figure counts once what processes share, such as the interpreter's code."""
    memory = process.memory_full_info()
    return f"{memory.rss / 1e6:.1f} MB, or {memory.pss / 1e6:.1f} MB proportional"


def start_floors(job: Job) -> None:
    def seconds_importing() -> float:
        command = ["env", "PYTHONPROFILEIMPORTTIME=1", *job.attach("--once", "--hang-after=3")]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        return sum(map(int, re.findall(r"import time: +(\d+)", done.stderr))) / 1e6

    timings = {
        "A bare interpreter": partial(seconds_for, [sys.executable, "-c", ""]),
        "The same with msgspec": partial(seconds_for, [sys.executable, "-c", "import msgspec"]),
        "All imports of `attach --once`, in both processes": seconds_importing,
        "`attach --once`": partial(seconds_for, job.attach("--once", "--hang-after=3")),
        "An empty Textual screen": partial(
            seconds_to, job, [sys.executable, "-c", _EMPTY_SCREEN], "q quit"
        ),
        "nvitop's screen": partial(seconds_to, job, job.nvitop(), rf"\b{job.ranks[-1]}\b"),
    }
    for name, seconds in zip(timings, medians(*timings.values()), strict=True):
        row(name, f"{seconds:.3f} s")


def lasting_floors(job: Job) -> None:
    waits = "import ctypes, msgspec; input('ready')"
    for name, code in (("ctypes and msgspec", waits), ("An empty Textual screen", _EMPTY_SCREEN)):
        with job.screen([sys.executable, "-c", code]) as terminal:
            terminal.wait_for("ready|q quit")
            row(name, memory_of(psutil.Process(terminal.shell_pid).children()[0]))
            terminal.press("Enter")
    with job.headless() as monitor:
        # By then a steady job is profiled at the lower rate.
        time.sleep(2 * _WATCH_SECONDS)
        processes = {"The monitor": monitor, "Its NVML process": monitor.children()[0]}
        before = [process.cpu_times() for process in processes.values()]
        time.sleep(seconds := 2 * _WATCH_SECONDS)
        for (name, process), was in zip(processes.items(), before, strict=True):
            now = process.cpu_times()
            own, kernel = (now.user - was.user) / seconds, (now.system - was.system) / seconds
            row(name, f"{memory_of(process)}; {own:.2%} of a core, and {kernel:.2%} in the kernel")


def floors() -> None:
    """What no tuning of ours can remove, and where the rest goes."""
    row("Part", "Cost")
    row("---", "---")
    with running() as job:
        lasting_floors(job)
        job.hang()
        start_floors(job)


def recording() -> None:
    with running() as job, job.headless("--record", path := job.work.folder / "recording"):
        time.sleep(_SETTLE_SECONDS)
        before = path.stat().st_size
        time.sleep(_WATCH_SECONDS)
        hourly = (path.stat().st_size - before) * 3600 / _WATCH_SECONDS
    print(f"Recording: {hourly / 1e6:.1f} MB an hour")


def growth() -> None:
    for ranks, rate, groups in ((2, 20, 1), (20, 20, 1), (2, 200, 1), (2, 20, 10)):
        with running(ranks, rate, groups) as job, job.headless() as monitor:
            print(f"{ranks} ranks, {rate} collectives a second, {groups} groups: {cost(monitor)}")


def main(names: Sequence[str]) -> None:
    parts = {part.__name__: part for part in (targets, floors, recording, growth)}
    if not parts.keys() >= set(names):
        sys.exit(f"The parts are: {', '.join(parts)}")
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
