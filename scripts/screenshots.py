"""Regenerates screenshots/ from real jobs. Needs tmux, rsvg-convert and the DejaVu fonts."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.terminal import DARK, LIGHT, Terminal
from tests.support.gpus import StandInGpus
from tests.support.jobs import PYTHON, Workplace, torchrun
from tests.support.tool import TOOL

FOLDER = Path(__file__).resolve().parent.parent / "screenshots"
# The scenario, the terminal's size, what to wait for, the keys to press, and the picture's name.
SHOTS = (
    ("mismatch", 110, 30, r"HUNG \d\ds", "", "hang"),
    ("absent", 120, 24, "HUNG", "s", "stacks"),
    ("straggler", 120, 22, "It spends", "c", "straggler"),
    ("starved", 120, 30, "times slower", "7", "profile"),
    ("died", 80, 24, "FAILED", "6", "death"),
)


@contextlib.contextmanager
def demo(folder: Path, scenario: str, width: int, height: int) -> Iterator[Terminal]:
    terminal = Terminal([TOOL, "demo", scenario], width, height, folder)
    try:
        yield terminal
    finally:
        terminal.press("q")
        terminal.wait_for("exit status")
        terminal.close()


def with_test_gpus(folder: Path) -> None:
    gpus, work = StandInGpus(folder / "gpus"), Workplace(folder / "job")
    with contextlib.closing(work):
        job = work.start(torchrun(4, "nccl_faults.py", "leak"), gpus.job_variables(PYTHON))
        work.hear()
        variables = (f"{name}={value}" for name, value in gpus.variables.items())
        command = ["env", *variables, TOOL, "attach", job.pid]
        with contextlib.closing(Terminal(command, 160, 36, folder)) as terminal:
            terminal.wait_for("HEALTHY")
            terminal.press("4")
            terminal.wait_for("That is not the cache")
            time.sleep(20)
            title = "torch's real NCCL backend and allocator, on stand-ins for CUDA and NVML"
            terminal.save_picture(FOLDER / "gpus.png", title)


def main() -> None:
    for scenario, width, height, pattern, keys, name in SHOTS:
        with (
            tempfile.TemporaryDirectory() as folder,
            demo(Path(folder), scenario, width, height) as terminal,
        ):
            terminal.wait_for(pattern)
            terminal.press(*keys or ["1"])
            time.sleep(1.5)
            theme = LIGHT if name == "death" else DARK
            terminal.save_picture(FOLDER / f"{name}.png", f"gputop-dist demo {scenario}", theme)
    with tempfile.TemporaryDirectory() as folder:
        with_test_gpus(Path(folder))


if __name__ == "__main__":
    main()
