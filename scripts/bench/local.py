"""gputop-dist on a real 8-rank job, beside py-spy, pystack and nvitop."""

import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from scripts.terminal import Terminal
from tests.support.gpus import GIB, StandInGpus
from tests.support.jobs import Workplace, torchrun
from tests.support.tool import TOOL

BIN = Path(sys.executable).parent
_SETTLE_SECONDS, _WATCH_SECONDS = 5, 20
_REPEATS, _COST_ROUNDS = 5, 3
_ROUNDS, _ROUND_SECONDS = 10, 2.0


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
        command = ["env", f"PYTHONPATH={source or ''}", *self.attach("--json", *options)]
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


def cost(process: psutil.Process) -> Cost:
    """CPU and resident memory, with those of its children, living or ended."""

    def family() -> list[psutil.Process]:
        return [process, *(p for p in process.children() if p.name() != "py-spy")]

    time.sleep(_SETTLE_SECONDS)
    before = sum(sum(member.cpu_times()[:4]) for member in family())
    time.sleep(_WATCH_SECONDS)
    used = sum(sum(member.cpu_times()[:4]) for member in family()) - before
    memory = sum(member.memory_info().rss for member in family())
    return Cost(used / _WATCH_SECONDS, memory)


def seconds_for(*commands: Sequence[object]) -> str:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        for command in commands:
            done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
            if done.returncode != (3 if TOOL in command else 0):
                sys.exit(f"{command} ended with {done.returncode}: {done.stderr.decode()}")
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times):.2f} s"


def beside_nvitop(job: Job) -> None:
    """They take turns, so that a slow spell of the machine falls on all of them."""
    screens = {
        "gputop-dist": (job.attach(), r"^ +7 .*running"),
        "nvitop": ([*job.with_gpus, BIN / "nvitop", "--interval", 1], rf"\b{job.ranks[-1]}\b"),
    }
    times: dict[str, list[float]] = {name: [] for name in screens}
    costs: dict[str, list[Cost]] = {name: [] for name in ("headless", *screens)}
    for repeat in range(_REPEATS):
        for name, (command, last_row) in screens.items():
            start = time.perf_counter()
            with job.screen(command) as terminal:
                terminal.wait_for(last_row)
                times[name].append(time.perf_counter() - start)
                if repeat < _COST_ROUNDS:
                    (program,) = psutil.Process(terminal.shell_pid).children()
                    costs[name].append(cost(program))
        if repeat < _COST_ROUNDS:
            with job.headless() as monitor:
                costs["headless"].append(cost(monitor))
    for name, found in costs.items():
        print(f"8 ranks at 20 collectives a second, {name}: {statistics.median_low(found)}")
    for name, seconds in times.items():
        print(f"{name}, first screen with all ranks: {statistics.median(seconds):.2f} s")


def old_hang(job: Job) -> None:
    job.hang()
    print("Old hang, attach --once:", seconds_for(job.attach("--once", "--hang-after=3")))
    print(
        "  pystack remote on each rank:",
        seconds_for(*([BIN / "pystack", "remote", pid] for pid in job.ranks)),
    )
    print(
        "  py-spy dump --subprocesses:",
        seconds_for([BIN / "py-spy", "dump", "--subprocesses", "--pid", job.launcher.pid]),
    )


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
    print(f"Throughput at {alone:.0f} a second: {beside / alone - 1:+.1%} +- {noise:.1%} (95%)")


def main() -> None:
    with running() as job:
        recording = job.work.folder / "recording"
        with job.headless("--record", recording):
            time.sleep(_SETTLE_SECONDS)
            before = recording.stat().st_size
            time.sleep(_WATCH_SECONDS)
            hourly = (recording.stat().st_size - before) * 3600 / _WATCH_SECONDS
            print(f"Recording: {hourly / 1e6:.1f} MB an hour")
        beside_nvitop(job)
        old_hang(job)
    for ranks, rate, groups in ((2, 20, 1), (20, 20, 1), (2, 200, 1), (2, 20, 10)):
        with running(ranks, rate, groups) as job, job.headless() as monitor:
            print(f"{ranks} ranks, {rate} collectives a second, {groups} groups: {cost(monitor)}")
    effect_on_throughput()


if __name__ == "__main__":
    main()
