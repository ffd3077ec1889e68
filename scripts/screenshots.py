"""Regenerates screenshots/ from real jobs. Needs tmux, rsvg-convert, Chromium and DejaVu."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gputop_dist.report.web.page import web_page
from tests.support.gpus import GIB, StandInGpus
from tests.support.jobs import PYTHON, Workplace, end_all, torchrun, wait_until
from tests.support.screens import views
from tests.support.terminal import LIGHT, Terminal
from tests.support.tool import TOOL

ROOT = Path(__file__).resolve().parent.parent
FOLDER, DEMOS = ROOT / "screenshots", ROOT / "gputop_dist/demo"
# The scenario, the terminal's size, what to wait for, the key to press, and the picture's name.
SHOTS = (
    ("mismatch", 120, 34, r"HUNG \d\ds", "1", "hang"),
    ("absent", 120, 30, "HUNG", "s", "stacks"),
    ("absent", 120, 35, r"HUNG \d\ds", "Enter", "rank"),
    ("straggler", 120, 24, "It spends", "c", "straggler"),
    ("straggler", 120, 24, "It spends", "8", "timeline"),
    ("starved", 120, 30, "slowed", "7", "profile"),
)


@contextlib.contextmanager
def screen(arguments: list[object], width: int, height: int, folder: Path) -> Iterator[Terminal]:
    terminal = Terminal([TOOL, *arguments], width, height, folder)
    try:
        yield terminal
    finally:
        terminal.press("q")
        terminal.wait_for("exit status")
        terminal.close()


def replay_of_a_death(folder: Path) -> None:
    recording = folder / "died.gputop"
    subprocess.run([TOOL, "demo", "died", "--follow", "--record", recording], check=False)
    with screen(["replay", recording], 80, 24, folder) as terminal:
        terminal.wait_for("◆.*\n.*FAILED")
        terminal.press("6")
        time.sleep(1.5)
        terminal.save_picture(FOLDER / "death.png", "gputop-dist replay died.gputop", LIGHT)


def with_test_gpus(folder: Path) -> None:
    gpus, work = StandInGpus(folder / "gpus"), Workplace(folder / "job")
    with contextlib.closing(work):
        job = work.start(torchrun(4, "nccl_faults.py", "leak"), gpus.job_variables(PYTHON))
        work.hear()
        variables = (f"{name}={value}" for name, value in gpus.variables.items())
        command = ["env", *variables, TOOL, "attach", job.pid]
        with contextlib.closing(Terminal(command, 160, 45, folder)) as terminal:
            terminal.wait_for("HEALTHY")
            terminal.press("4")
            terminal.wait_for("That is not the cache")
            time.sleep(40)
            title = "torch's real NCCL backend and allocator, on stand-ins for CUDA and NVML"
            terminal.save_picture(FOLDER / "gpus.png", title)


def two_jobs(folder: Path) -> None:
    gpus, work = StandInGpus(folder / "gpus"), Workplace(folder / "runs")
    with contextlib.closing(work):
        for demo, name in (("toy", "toy"), ("healthy", "train"), ("mismatch", "finetune")):
            shutil.copy(DEMOS / f"{demo}.py", work.folder / f"{name}.py")
        jobs = work.start(torchrun(4, "train.py")), work.start(torchrun(2, "finetune.py"))
        wait_until(lambda: "step 100" in work.log.read_text())
        gpus.set(*({"pids": {rank.pid: 17 * GIB}} for job in jobs for rank in job.children()))
        variables = (f"{name}={value}" for name, value in gpus.variables.items())
        with contextlib.closing(Terminal(["env", *variables, TOOL], 120, 32, folder)) as terminal:
            terminal.wait_for(r"HUNG 1m[2-5]")
            terminal.save_picture(FOLDER / "overview.png", "gputop-dist, on a stand-in for NVML")
            terminal.press("Enter")
            terminal.wait_for("Summary")
            time.sleep(1.5)
            terminal.save_picture(FOLDER / "summary.png", "A healthy job, on a stand-in for NVML")


def two_runs(folder: Path) -> None:
    script = (DEMOS / "healthy.py").read_text()
    edit = "    if torch.distributed.get_rank() == 1:\n        time.sleep(0.03)\n    loss = "
    runs = {"monday": script, "tuesday": "import time\n" + script.replace("    loss = ", edit)}
    with contextlib.closing(work := Workplace(folder / "runs")):
        shutil.copy(DEMOS / "toy.py", work.folder)
        for day, source in runs.items():
            (work.folder / "train.py").write_text(source)
            job = work.start(
                torchrun(2, "train.py"), {"NCCL_ALGO": "Ring"} if day == "tuesday" else {}
            )
            recording = folder / f"{day}.gputop"
            monitor = work.start([TOOL, "attach", job.pid, "--follow", "--record", recording])
            time.sleep(40)
            monitor.terminate()
            monitor.wait()
            end_all(work.processes())
    arguments = "compare", "monday.gputop", "tuesday.gputop"
    with contextlib.closing(Terminal([TOOL, *arguments], 100, 32, folder)) as terminal:
        terminal.wait_for("exit status")
        terminal.save_picture(FOLDER / "compare.png", " ".join(("gputop-dist", *arguments)))


def web_report(folder: Path) -> None:
    """No real job here has 1,024 ranks, so this one is generated."""
    page = folder / "report.html"
    page.write_text(web_page(views("lock", shape=(64, 4, 4))[-1]))
    offline = "--disable-background-networking", "--disable-component-update", "--disable-sync"
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", *offline]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={folder}", "--hide-scrollbars", "--window-size=1120,1365"]
    picture = f"--screenshot={FOLDER / 'report.png'}"
    subprocess.run([*command, picture, page.as_uri()], check=True, capture_output=True)


def main() -> None:
    for scenario, width, height, pattern, key, name in SHOTS:
        with (
            tempfile.TemporaryDirectory() as folder,
            screen(["demo", scenario], width, height, Path(folder)) as terminal,
        ):
            terminal.wait_for(pattern)
            terminal.press(key)
            time.sleep(1.5)
            terminal.save_picture(FOLDER / f"{name}.png", f"gputop-dist demo {scenario}")
    for shot in (replay_of_a_death, with_test_gpus, two_jobs, two_runs, web_report):
        with tempfile.TemporaryDirectory() as folder:
            shot(Path(folder))


if __name__ == "__main__":
    main()
