"""`run`: the job never depends on the monitor."""

import contextlib
import re
import signal
import subprocess
import sys

import psutil
import pytest

from gputop_dist.sources.launch.environment import job_environment
from tests.support.jobs import PYTHON, assert_all_end, end_all
from tests.support.tool import TOOL, refusal, tool

pytestmark = pytest.mark.no_torch

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.mark.parametrize(
    ("ending", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -KILL $$", 137)]
)
def test_output_input_and_status_pass_through(work, ending, status):
    script = f"cat; echo complaint >&2; {ending}"
    done = tool(
        "run", "--", "sh", "-c", script, variables=work.environment, stdin=None, input="data"
    )
    assert (done.returncode, done.stdout) == (status, "data")
    assert "complaint\n" in done.stderr
    assert [log.read_text() for log in work.state_files("*.log")] == ["data"]


def test_a_wrapper_that_reopens_its_standard_error_loses_nothing(work):
    script = "seq 1000 >&2; echo note > /dev/stderr; echo last >&2"
    done = tool("run", "--no-record", "--", "sh", "-c", script, variables=work.environment)
    wanted = "".join(f"{n}\n" for n in (*range(1, 1001), "note", "last"))
    assert wanted in re.sub(r"gputop-dist: .*\n", "", done.stderr)
    assert [log.read_text() for log in work.state_files("*.err")] == [wanted]


@pytest.mark.parametrize("is_full", [False, True])
def test_a_small_or_full_state_disk_costs_the_job_nothing(work, namespaces, is_full):
    disk = work.folder / "state"
    disk.mkdir()
    script = f"""mount -t tmpfs -o size=1m none {disk}
        {f"cat /dev/zero > {disk}/filler 2> /dev/null" if is_full else ""}
        "$@" && cat {disk}/gputop-dist/*.log > kept"""
    prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    options = {"prefix": prefix, "variables": work.environment, "cwd": work.folder}
    done, kept = tool("run", "--", "seq", 500_000, **options), work.folder / "kept"
    assert (done.returncode, done.stdout) == (0, "".join(f"{n}\n" for n in range(1, 500_001)))
    if is_full:
        assert f"lacks the last {len(done.stdout):,} bytes: No space left" in done.stderr
    else:
        assert re.fullmatch(r"(?s)1\n2\n.*were dropped here.*\n500000\n", kept.read_text())
        assert kept.stat().st_size < 600_000


@pytest.mark.parametrize("mishap", ["nobody reads", "stopped", "killed", "keepers killed"])
def test_the_jobs_writes_succeed_whatever_becomes_of_us(work, mishap):
    script = "echo $$ > said; read go < told; head -c 50000000 /dev/zero; echo $? > said"
    monitor = work.start([TOOL, "run", "--", "sh", "-c", script], stdout=subprocess.PIPE)
    job = psutil.Process(int(work.hear()))
    if mishap != "nobody reads":
        monitor.send_signal(signal.SIGSTOP if mishap == "stopped" else signal.SIGKILL)
    while mishap == "keepers killed" and not started_by(work, "cat"):
        end_all(started_by(work, "job-log-keeper"))
    (work.folder / "told").write_text("\n")
    assert work.hear() == "0"
    assert_all_end([job.pid])
    if mishap == "nobody reads":
        head, count, tail = re.split(rb"\n.gputop-dist: ([\d,]+) .*\n", monitor.stdout.read())
        assert len(head) + int(count.replace(b",", b"")) + len(tail) == 50_000_000
        assert work.state_files("*.log")[0].stat().st_size == 50_000_000


def test_a_keeper_that_keeps_dying_is_reported(work):
    command = [TOOL, "run", "--", "sh", "-c", "echo > said; read go < told"]
    monitor = work.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    work.hear()
    while not started_by(work, "cat"):
        end_all(started_by(work, "job-log-keeper"))
    (work.folder / "told").write_text("\n")
    assert b"lacks the later output" in monitor.stdout.read() and monitor.wait() == 0


def started_by(work, name):
    found = []
    for process in work.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] if "".join(process.cmdline()[-1:]).endswith(name) else []
    return found


def test_an_orphan_of_the_command_neither_holds_us_nor_loses_its_log(work):
    script = "(read go < told; echo late; echo $? > said) & echo early"
    options = {"variables": work.environment, "cwd": work.folder}
    assert tool("run", "--", "sh", "-c", script, **options).stdout == "early\n"
    left = [process.pid for process in work.processes()]
    (work.folder / "told").write_text("\n")
    assert work.hear() == "0"
    assert_all_end(left)
    assert work.state_files("*.log")[0].read_text() == "early\nlate\n"


def test_with_no_state_folder_the_job_still_runs(work):
    done = tool("run", "--", "echo", "hello", variables={"XDG_STATE_HOME": "/dev/null"})
    assert (done.returncode, done.stdout) == (0, "hello\n")
    assert "no log or recording is kept" in done.stderr


def test_a_signal_reaches_the_job(work):
    script = "trap 'echo caught; exit 9' TERM; echo up; while :; do sleep 0.1; done"
    monitor = work.start([TOOL, "run", "--no-record", "--", "sh", "-c", script], **PIPES)
    assert monitor.stdout.readline() == "up\n"
    monitor.send_signal(signal.SIGTERM)
    assert (monitor.stdout.read(), monitor.wait()) == ("caught\n", 9)
    assert work.state_files("*.gputop") == []


def test_a_command_that_does_not_exist(work):
    assert "cannot be started" in refusal(
        "run", "--", "no-such-command", variables=work.environment
    )
    assert work.state_files("*") == []


def test_the_recorder_is_turned_on_unless_the_user_has_set_it():
    names = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
    assert job_environment({}, "sh", False, False) == dict.fromkeys(names, "2000")
    assert job_environment({}, sys.executable, False, False) == {names[0]: "2000"}
    assert job_environment({names[1]: "0"}, "sh", False, False) == {names[1]: "0"}


@pytest.mark.parametrize("has_own", [True, False])
def test_the_permit_gives_way_to_the_users_own_sitecustomize(tmp_path, has_own):
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("MINE = True")
    environment = job_environment({"PYTHONPATH": str(tmp_path)}, "sh", False, permit=True)
    script = "import sys, sitecustomize as s; print(hasattr(s, 'MINE'), sys.path[1])"
    done = subprocess.run([PYTHON, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{has_own} {tmp_path}\n", "")


def test_the_public_api_is_one_function_that_needs_only_the_standard_library():
    script = """if True:
        import os, sys, gputop_dist
        assert gputop_dist.__all__ == ["allow_attach"]
        assert gputop_dist.allow_attach() == os.path.exists("/proc/sys/kernel/yama")
        assert not {"msgspec", "psutil", "textual", "torch"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
