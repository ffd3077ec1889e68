"""Regenerates screenshots/ from real jobs. Needs tmux, rsvg-convert and the DejaVu fonts."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from scripts.terminal import DARK, LIGHT, Terminal
from tests.support.gpus import GIB, StandInGpus
from tests.support.tool import TOOL

FOLDER = Path(__file__).resolve().parent.parent / "screenshots"
# The scenario, the terminal's size, what to wait for, the keys to press, and the picture's name.
SHOTS = (
    ("mismatch", 110, 30, r"HUNG \d\ds", "", "hang"),
    ("absent", 120, 24, "HUNG", "s", "stacks"),
    ("straggler", 120, 22, "most often seen", "3", "straggler"),
    ("died", 80, 24, "FAILED", "6", "death"),
)


@contextlib.contextmanager
def demo(
    folder: Path, scenario: str, width: int, height: int, *variables: str
) -> Iterator[Terminal]:
    terminal = Terminal(["env", *variables, TOOL, "demo", scenario], width, height, folder)
    try:
        yield terminal
    finally:
        terminal.press("q")
        terminal.wait_for("exit status")
        terminal.close()


def with_test_gpus(folder: Path) -> None:
    gpus = StandInGpus(folder / "gpus")
    gpus.set({}, {}, {}, {})
    variables = (f"{name}={value}" for name, value in gpus.variables.items())
    with demo(folder, "cycle", 160, 30, *variables) as terminal:
        terminal.wait_for("HEALTHY")
        family = psutil.Process(terminal.shell_pid).children(recursive=True)
        ranks = sorted(process.pid for process in family if "RANK" in process.environ())
        gpus.set(*({"pids": {pid: 17 * GIB}} for pid in ranks), utilization=100, power=71_000)
        terminal.wait_for(r"HUNG [5-9]")
        terminal.press("4")
        terminal.wait_for("GPU power")
        title = "A real CPU job. The GPU figures come from a stand-in for NVML."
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
