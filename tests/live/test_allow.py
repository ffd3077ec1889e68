"""`allow`, in an environment of the test's own that borrows the jobs' torch."""

import re
import shutil
import subprocess

import pytest

from tests.support.environments import site_packages
from tests.support.jobs import PYTHON, marked_line, torchrun
from tests.support.tool import cited, first_alarm, gist, refusal, tool, watching
from tests.support.yama import HANG_AFTER, needs_yama

RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}


@pytest.fixture
def python(tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "the env"], check=True)
    (packages,) = tmp_path.glob("the env/lib/*/site-packages")
    (packages / "torch.pth").write_text(str(site_packages(PYTHON)))
    return tmp_path / "the env/bin/python"


def files_in(python):
    return set(python.parents[1].glob("lib/*/site-packages/**/*"))


def opened(work, command, variables=None):
    """Runs it, and returns what it printed and the pids that asked Yama to let others in."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = work.folder / "trace"
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=prctl", "-o", trace]
    shell = ["env", *(f"{name}={value}" for name, value in (variables or {}).items())]
    job = work.start([*strace, *shell, *command], stdout=subprocess.PIPE, text=True)
    printed = job.communicate()[0].split()
    assert job.returncode == 0 and not work.log.read_text()
    return printed, set(re.findall(r"(\d+) +prctl\(PR_SET_PTRACER, PR_SET", trace.read_text()))


@pytest.mark.no_torch
def test_only_a_rank_is_opened_and_undo_leaves_nothing(work, python):
    before = files_in(python)
    said = " ".join(tool("allow", "--python", python.parents[1]).stdout.split())
    assert "may then read, write and debug those ranks" in said and "allow --undo" in said
    tool("allow", "--python", python)
    with_helper = "import os, subprocess, sys; print(os.getpid()); "
    with_helper += "subprocess.run(f'\"{sys.executable}\" -c pass; true', shell=True)"
    # Clusters often reach one folder by several paths.
    (work.folder / "link").symlink_to(python.parents[1])
    behind_a_shell = ["sh", "-c", '"$0" -c "$1"; true', "link/bin/python", with_helper]
    printed, pids = opened(work, behind_a_shell, RANK)
    assert pids == set(printed) and len(pids) == 1
    # Every process of a Kubeflow pod, or of a Slurm job, has these.
    in_a_pod = {"RANK": "0", "WORLD_SIZE": "2", "SLURM_PROCID": "0"}
    assert opened(work, behind_a_shell, in_a_pod)[1] == set()
    assert "no longer" in tool("allow", "--undo", "--python", python).stdout
    assert files_in(python) == before
    assert opened(work, behind_a_shell, RANK)[1] == set()
    assert "allowed nothing" in tool("allow", "--undo", "--python", python).stdout


@pytest.mark.launchers
def test_a_process_with_no_launcher_is_opened_as_it_joins_a_group(work, python):
    tool("allow", "--python", python)
    script = """if True:
        import os, warnings
        warnings.simplefilter("ignore")
        import torch.distributed as dist
        if os.fork() == 0:
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            print(os.getpid(), dist.get_world_size(), flush=True)
            os._exit(0)
        os.wait()
    """
    (rank, size), pids = opened(work, [python, "-c", script])
    assert (pids, size) == ({rank}, "1")


@pytest.mark.no_torch
def test_an_environment_that_cannot_be_written_uses_the_users_folder(work, tmp_path, namespaces):
    for name in ("shared", "other"):
        command = [PYTHON, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / name]
        subprocess.run(command, check=True)
    base = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.base_prefix)"], text=True)
    frozen = 'for f in "$1" "$2"; do mount --bind -o ro "$f" "$f"; done; shift 2; exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", frozen, "-", tmp_path / "shared", base.strip()]
    home = {"PYTHONUSERBASE": str(tmp_path / "home")}
    arguments = "allow", "--python", tmp_path / "shared"
    line = refusal(*arguments, prefix=prefix, variables={"PYTHONNOUSERSITE": "1"})
    assert "cannot be written" in line and "allow_attach()" in line
    assert tool(*arguments, prefix=prefix, variables=home).returncode == 0
    assert len(list(tmp_path.glob("home/lib/*/site-packages/*.pth"))) == 1
    commands = ([tmp_path / name / "bin/python", "-c", "pass"] for name in ("shared", "other"))
    assert [len(opened(work, command, RANK | home)[1]) for command in commands] == [1, 0]


@pytest.mark.no_torch
@pytest.mark.parametrize(
    ("given", "words"),
    [("nowhere", "there is no Python at"), ("true", "does not answer as Python")],
)
def test_what_is_no_python_is_refused(given, words):
    assert words in refusal("allow", "--python", given)


def may_be_read(pid):
    """Yama lets this test read its own descendants, so another process has to try."""
    return subprocess.run(["cat", f"/proc/{pid}/syscall"], capture_output=True).returncode == 0


def check_full_verdict(pid):
    with watching(pid, hang_after=HANG_AFTER) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1])
    assert cited(report)[0] == marked_line("blocked.py", "stuck")


@needs_yama
@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_under_yama_allow_brings_the_line(work, python, launcher):
    tool("allow", "--python", python)
    arguments = torchrun(2, "blocked.py")[1:] if launcher == "torchrun" else ["blocked.py", "spawn"]
    job = work.start([python, *arguments])
    stuck = int(work.hear())
    check_full_verdict(job.pid)
    assert [may_be_read(pid) for pid in (job.pid, stuck)] == [False, True]
