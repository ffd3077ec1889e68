"""The ways in which people start jobs, each for real on the CPU."""

import os
import shutil
from pathlib import Path

import pytest

from gputop_dist.sources.remote import protocol
from tests.support.environments import site_packages
from tests.support.jobs import PYTHON, marked_line, torchrun
from tests.support.ports import reserved_port
from tests.support.tool import cited, first_alarm, gist, once, refusal, tool, watching

pytestmark = pytest.mark.launchers

BIN = Path(PYTHON).parent
ACCELERATE = [BIN / "accelerate", "launch", "--multi_gpu", "--num_processes=2"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
COMMANDS = {
    "torchrun": lambda: torchrun(2, "blocked.py"),
    "torchrun-no-python": lambda: torchrun(
        2, "--no-python", "sh", "-c", f"{PYTHON} blocked.py; true"
    ),
    "torchrun-retitled": lambda: torchrun(2, "blocked.py", "retitled"),
    "torch.distributed.launch": lambda: torchrun(
        2, "blocked.py", module="torch.distributed.launch"
    ),
    "spawn": lambda: [PYTHON, "blocked.py", "spawn"],
    "lightning": lambda: [PYTHON, "blocked.py", "lightning"],
    "accelerate": lambda: [*ACCELERATE, f"--main_process_port={reserved_port()}", "blocked.py"],
    "mpirun": lambda: [*MPIRUN, "-n", "2", PYTHON, "blocked.py", "mpi"],
}


def check_hang(pid, stuck):
    with watching(pid) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1]), report["verdict"]
    assert cited(report)[0] == marked_line("blocked.py", "stuck")
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert stuck in (None, report["ranks"][1]["pid"])
    assert report["ranks"][0]["location"]["line"] == marked_line("blocked.py", "waiting")
    return report


@pytest.mark.parametrize("name", COMMANDS)
def test_launcher(work, name):
    if name == "mpirun" and not shutil.which("mpirun"):
        pytest.skip("needs Open MPI (Debian's openmpi-bin)")
    job = work.start(COMMANDS[name]())
    stuck = int(work.hear())
    report = check_hang(stuck if name != "torchrun" else job.pid, stuck)
    assert (report["job"]["pid"], report["job"]["launcher"]) == (job.pid, name.partition("-")[0])


def test_ranks_that_were_started_by_hand_belong_together(work):
    for rank in "01":
        work.start([PYTHON, "blocked.py"], {"RANK": rank, "WORLD_SIZE": "2"})
    stuck = int(work.hear())
    check_hang(stuck, stuck)


def test_two_jobs_stay_apart(work, namespaces):
    """In a pid namespace of their own, so that the bare command finds no other job."""
    jobs = "".join(
        f"MASTER_PORT={reserved_port()} {PYTHON} faults.py {name} 2 & "
        for name in ("poll", "healthy")
    )
    unshare = work.start(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", f"{jobs} wait"])
    work.hear(), work.hear()
    (shell,) = unshare.children()
    assert "2 jobs run under" in refusal("attach", shell.pid)
    inside = ["nsenter", "--pid", "--mount", f"--target={shell.pid}"]
    listed = tool(prefix=inside).stdout
    assert (listed.count(" faults.py "), listed.count("spawn, 2 ranks,")) == (2, 2), listed
    port = shell.children()[0].environ()["MASTER_PORT"]
    request = protocol.line_of(protocol.ListJobs({"MASTER_PORT": [port]})).decode()
    reply = tool("node", prefix=inside, stdin=None, input=request).stdout.splitlines()[-1]
    assert len(protocol.reply_in(reply.encode()).found) == 1
    hung, healthy = sorted(shell.children(), key=lambda job: job.cmdline()[2] != "poll")
    with watching(hung.pid) as reports:
        assert gist(first_alarm(reports)) == ("hung", "absent", [1])
    assert gist(once("attach", healthy.pid)[1]) == ("healthy", None, [])
    for process in (*healthy.children(), healthy):
        process.kill()
    assert tool("--hang-after=1", prefix=inside).returncode == 3


@pytest.mark.parametrize("privileged", [True, False])
def test_a_job_in_a_container_whose_library_was_replaced(work, namespaces, privileged):
    libraries = site_packages(PYTHON) / "torch/lib"
    for name in ("upper", "scratch", "private"):
        (work.folder / name).mkdir()
    # An overlay of the job's own, so that nothing outside it is touched.
    overlay = f"lowerdir={libraries},upperdir=upper,workdir=scratch"
    script = f"""mount -t overlay -o {overlay} none {libraries} && mount -t tmpfs none private \\
        && cp -p *.py private && cd private && exec "$@" """
    command = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "-"]
    job = work.start([*command, *torchrun(2, "blocked.py")])
    work.hear()
    library = Path(f"/proc/{job.children()[0].pid}/root{libraries}/libtorch_cpu.so")
    library.with_suffix(".new").write_text("a newer torch")
    os.replace(library.with_suffix(".new"), library)
    # Without these capabilities the file that was loaded is out of reach.
    drop = "-sys_admin,-checkpoint_restore"
    prefix = [] if privileged else ["setpriv", f"--bounding-set={drop}", f"--inh-caps={drop}"]
    with watching(job.pid, prefix=prefix) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1])
    assert [rank["collective"]["op"] for rank in report["ranks"]] == ["all_reduce"] * 2
    assert "threading.Event().wait()" in tool("dump", job.pid, prefix=prefix).stdout
