"""However the monitor is stopped or ended, it holds no rank and leaves no helper."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.jobs import assert_all_end, torchrun
from tests.support.tool import TOOL, gist, once, tool

# py-spy as it is when it wedges half-way through a native dump.
WEDGED = f"""#!{sys.executable}
import ctypes, os, sys, time
if "--native" not in sys.argv:
    os.execv({os.path.dirname(TOOL)!r} + "/py-spy", sys.argv)
ptrace, pid = ctypes.CDLL(None).ptrace, int(sys.argv[-1])
assert ptrace(0x4206, pid, None, None) == ptrace(0x4207, pid, None, None) == 0
os.waitpid(pid, 0x40000000)
open("said", "w").write(f"{{os.getpid()}} {{pid}}\\n")
time.sleep(1000)
"""


# As on a Python release that only py-spy can read.
WITHOUT_OUR_READER = (
    sys.executable,
    "-c",
    "import runpy, gputop_dist.sources.local.stacks.threads as reader;"
    "reader.ThreadReader.look = lambda *_: None;"
    "runpy.run_module('gputop_dist', run_name='__main__')",
)


def as_py_spy(work, script):
    (work.folder / "spy").write_text(script)
    (work.folder / "spy").chmod(0o755)
    return {"GPUTOP_DIST_PY_SPY": str(work.folder / "spy")}


@pytest.mark.skipif(os.getuid() != 0, reason="may need root to trace a sibling")
@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGKILL])
def test_no_signal_to_our_process_group_leaves_a_rank_held(start, work, number):
    command = [TOOL, "dump", start("healthy", 1), "--native"]
    monitor = work.start(command, as_py_spy(work, WEDGED), preexec_fn=os.setpgrp)
    spy, rank = map(int, work.hear().split())
    os.killpg(monitor.pid, number)
    assert_all_end([spy])
    assert psutil.Process(rank).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGKILL])
def test_no_helper_outlives_us(start, work, gpus, number):
    gpus.set({})
    variables = as_py_spy(work, "#!/bin/sh\nsleep 1000 & echo $! > said; wait\n") | gpus.variables
    command = [*WITHOUT_OUR_READER, "attach", start("poll", 2), "--json", "--record=r"]
    monitor = work.start(command, variables, stdout=subprocess.PIPE)
    monitor.stdout.readline()
    helpers = [int(work.hear()), *(child.pid for child in monitor.children(recursive=True))]
    monitor.send_signal(number)
    monitor.wait()
    assert_all_end(helpers)
    if number != signal.SIGKILL:
        assert once("replay", work.folder / "r")[1]["findings"] == []


@pytest.mark.parametrize("options", [[], ["--follow"]])
def test_a_terminal_that_goes_without_a_signal_ends_us(start, work, options):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    command = [TOOL, "attach", start("healthy", 1), "--record=r", *options]
    monitor, shown = work.start(command, {"TERM": "xterm"}, **streams), b""
    while b"HEALTHY" not in shown:
        shown += os.read(ours, 4096)
    os.close(theirs)
    os.close(ours)
    assert monitor.wait(120) == 0
    assert once("replay", work.folder / "r")[1]["findings"] == []


@pytest.mark.parametrize("how", ["q", "SIGTERM"])
def test_what_the_first_frame_has_shown_is_recorded(start, work, how):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    command = [TOOL, "attach", start("healthy", 1), "--record=r"]
    monitor, shown = work.start(command, {"TERM": "xterm"}, **streams), b""
    os.close(theirs)
    while b"HEALTHY" not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, b"q") if how == "q" else monitor.terminate()
    with contextlib.suppress(OSError):
        while os.read(ours, 4096):
            pass
    os.close(ours)
    monitor.wait(120)
    assert once("replay", work.folder / "r")[1]["verdict"]["status"] == "healthy"


def test_a_slow_hook_is_waited_for_aloud_and_never_cut_short(start, work):
    hook = "--on-hang=read go < told; echo done > said"
    command = [TOOL, "attach", start("stop", 2), "--once", "--hang-after=0.5", hook]
    monitor = work.start(command, stderr=subprocess.PIPE, preexec_fn=os.setpgrp)
    assert b"waiting up to 60 s for the --on-hang command" in monitor.stderr.readline()
    os.killpg(monitor.pid, signal.SIGINT)
    assert b"command goes on, as process" in monitor.stderr.readline()
    assert monitor.wait() == 3
    (work.folder / "told").write_text("\n")
    assert work.hear() == "done"


@pytest.mark.launchers
def test_a_killed_monitor_leaves_the_job_running_and_a_recording_that_replays(work):
    command = [
        TOOL,
        "run",
        "--hang-after=4",
        "-i",
        "0.3",
        "--",
        *torchrun(2, "faults.py", "finish"),
    ]
    monitor = work.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    lines = [next(line for line in monitor.stderr if "STARTING" in line)]
    lines += [next(line for line in monitor.stderr if "HUNG" in line and "absent" in line)]
    assert "Rank 0 is blocked in file I/O" in lines[1]
    (recording,) = work.state_files("*.gputop")
    while tool("replay", recording).returncode != 3:
        pass
    family = monitor.children(recursive=True)
    launcher = next(child for child in monitor.children() if "faults.py" in child.cmdline())
    monitor.kill()
    monitor.wait()
    monitor.stdout.close()
    status, report = once("replay", variables=work.environment)
    assert (status, gist(report)) == (3, ("hung", "absent", [0]))
    assert report["findings"][0]["kind"] == "recording_cut"
    assert "has not rebooted" in report["findings"][0]["summary"]
    phases = tool("replay", recording, "--json").stdout
    assert '"phase":"imports"' in phases and '"status":"starting"' in phases
    assert launcher.status() != psutil.STATUS_ZOMBIE
    work.tell()
    assert_all_end([process.pid for process in (*family, *work.processes())])
    assert "finished 0" in work.state_files("*.log")[0].read_text()
