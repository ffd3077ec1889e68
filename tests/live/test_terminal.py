"""The screen in a real terminal, on real jobs."""

import json
import shutil
import subprocess

import psutil
import pytest

from tests.support.jobs import PYTHON, assert_all_end
from tests.support.terminal import Terminal
from tests.support.tool import TOOL

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


@pytest.fixture
def terminal(work, monkeypatch):
    opened = []
    for name, value in work.environment.items():
        monkeypatch.setenv(name, value)

    def start(*command, size=(100, 30)):
        opened.append(Terminal(command, *size, work.folder))
        return opened[-1]

    yield start
    monkeypatch.undo()
    for screen in opened:
        screen.close()


@pytest.mark.launchers
def test_the_healthy_demo_raises_no_warning(work):
    demo = work.start([TOOL, "demo", "healthy", "--ranks=2", "--json"], stdout=subprocess.PIPE)
    with demo.stdout:
        for report in map(json.loads, demo.stdout):
            assert report["findings"] == []
            if any((rank["profile"] or {}).get("seconds", 0) > 20 for rank in report["ranks"]):
                break
    assert report["verdict"]["status"] == "healthy"


@pytest.mark.launchers
def test_the_demo_hangs_and_its_keys_work(terminal, work):
    screen = terminal(TOOL, "demo", "--ranks=2")
    screen.wait_for(r"Rank 1 skipped all_reduce #\d+ \(train.py:9\)")
    family = [child.pid for child in psutil.Process(screen.shell_pid).children(recursive=True)]
    screen.press("s")
    screen.wait_for(r"dist.broadcast\(.*│.*accuracy\(")
    screen.press("Enter")
    screen.wait_for(r"Rank 1  DIVERGED(.*\n)+ +MainThread  in broadcast #\d+")
    screen.press("8")
    screen.wait_for(r"^  0 .*▒ .*all_reduce\n▶ 1 .*▒ .*broadcast")
    screen.press("5")
    screen.wait_for("^step 40")
    screen.press("d")
    screen.wait_for("Wrote ./gputop-dist-")
    (report,) = work.folder.glob("gputop-dist-*.txt")
    assert "dist.all_reduce(hits)" in report.read_text()
    for size in [(20, 5), (200, 60), (31, 9), (100, 30)] * 5:
        screen.resize(*size)
        assert screen.program_size() == size
    screen.press("q")
    left = screen.wait_for("exit status 3")
    assert "Rank 1 skipped all_reduce" in left and "Traceback" not in left
    assert_all_end(family)


@pytest.mark.parametrize(("answer", "status"), [("l", 0), ("s", 143)])
def test_quitting_run_asks_what_to_do_with_the_job(terminal, work, answer, status):
    screen = terminal(TOOL, "run", "--", PYTHON, "restarting.py")
    job = psutil.Process(int(work.hear()))
    screen.wait_for("1 rank")
    screen.press("q")
    screen.wait_for("The job is still running")
    screen.press(answer)
    screen.wait_for(f"exit status {status}")
    assert job.is_running() == (answer == "l")


@pytest.mark.no_torch
def test_a_replay_opens_at_its_end_and_seeks(terminal, data):
    screen = terminal("env", "LC_ALL=C", TOOL, "replay", data / "format-1.gputop")
    assert screen.wait_for("HUNG").isascii()
    screen.press("g")
    screen.wait_for("STARTING")
    screen.press("Space")
    screen.wait_for("PLAYING")
    screen.press("G")
    screen.wait_for("HUNG")


def test_a_command_for_one_job_offers_a_choice(terminal, work, namespaces):
    jobs = (
        f"{PYTHON} threads.py & {PYTHON} faults.py healthy 1 & read go < told; exec {TOOL} --once"
    )
    screen = terminal("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", jobs)
    work.hear(), work.hear()
    (work.folder / "told").write_text("\n")
    screen.wait_for(r"2 jobs(.*\n)+.*threads.py(.*\n)+.*faults.py")
    screen.press("Down", "Enter")
    screen.wait_for(r"faults.py.*\n\nHEALTHY(.*\n)+exit status 0")


@pytest.mark.no_torch
def test_text_that_is_dragged_over_reaches_the_terminals_clipboard(terminal, data):
    screen = terminal(TOOL, "replay", data / "format-1.gputop")
    screen.accept_copies()
    lines = screen.wait_for("STATE(.*\n)+.*1 Summary").splitlines()
    row = next(at for at, line in enumerate(lines) if "STATE" in line)
    screen.drag(row, lines[row].index("RANK"), lines[row].index("STATE") + len("STATE") - 1)
    screen.press("C-c")
    screen.wait_for("Copied")
    assert (
        screen.clipboard() == lines[row][lines[row].index("RANK") : lines[row].index("STATE") + 5]
    )
