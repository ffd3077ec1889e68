"""A host with a healthy job and a hung one. It is a namespace of pids, so no other job is read."""

import json
import re
import shlex
import shutil

import pytest

from tests.support.gpus import GIB, StandInGpus
from tests.support.jobs import PYTHON, torchrun, wait_until
from tests.support.terminal import Terminal
from tests.support.tool import TOOL, once, tool

# It may read every file, as the environment may lie in root's home, and no process but its own.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]


class Host:
    def __init__(self, work):
        shutil.copy(work.folder / "everyday.py", work.folder / "stuck.py")
        jobs = torchrun(2, "everyday.py", "healthy"), torchrun(2, "stuck.py", "hung")
        jobs += ([PYTHON, "-c", "import signal; signal.pause()"],)
        script = "".join(f"{shlex.join(job)} & echo $! >> pids; " for job in jobs) + "wait"
        unshare = work.start(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script])
        work.hear(), work.hear()
        self.folder, self.gpus = work.folder, StandInGpus(work.folder / "gpus")
        self.prefix = ["nsenter", f"--target={unshare.children()[0].pid}", "--pid", "--mount"]
        self.prefix += ["env", *(f"{name}={value}" for name, value in self.gpus.variables.items())]
        self.healthy, self.hung, self.other = map(int, (work.folder / "pids").read_text().split())
        self.ranks = {
            job: [rank["pid"] for rank in once("attach", job, prefix=self.prefix)[1]["ranks"]]
            for job in (self.healthy, self.hung)
        }
        holders = *self.ranks[self.healthy], *self.ranks[self.hung], self.other
        self.gpus.set(*({"pids": {pid: 3 * GIB}} for pid in holders))

    def jobs(self, *options, prefix=()):
        done = tool("jobs", "--hang-after=1", *options, prefix=[*self.prefix, *prefix])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if options else done.stdout


@pytest.fixture(scope="module")
def host(shared_work, namespaces):
    return Host(shared_work)


def test_a_hung_job_is_told_from_the_healthy_one_beside_it(host):
    listing = host.jobs("--json")
    healthy, hung = listing["jobs"]
    fields = "pid", "script", "gpus", "status", "kind", "ranks"
    assert [[job[name] for name in fields] for job in (healthy, hung)] == [
        [host.healthy, "everyday.py", [0, 1], "healthy", None, []],
        [host.hung, "stuck.py", [2, 3], "hung", "absent", [1]],
    ]
    shared = {"user": "root", "launcher": "torchrun", "cwd": str(host.folder), "world_size": 2}
    assert shared.items() <= healthy.items() and healthy["gpu_memory_bytes"] == 6 * GIB
    expected = (10_000 - healthy["step"]) / healthy["steps_per_second"]
    assert healthy["seconds_left"] == pytest.approx(expected, rel=0.4)
    assert (hung["step"], hung["seconds_left"], hung["launcher_gone"]) == (20, None, False)
    (other,) = listing["other_processes"]
    assert (other["pid"], other["gpus"], other["launcher_gone"]) == (host.other, [4], False)


@pytest.mark.parametrize("command", [("attach", "--once"), ("dump",)])
def test_a_single_report_has_the_time_left(host, command):
    text = tool(*command, host.healthy, prefix=host.prefix).stdout
    assert re.search(r"step \d+/10000  \d+m\d\ds left", text)


def test_another_users_job_shows_what_anyone_may_read(host):
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    job, _ = host.jobs("--json", prefix=AS_NOBODY)["jobs"]
    known = {"pid": host.healthy, "user": "root", "script": "everyday.py", "world_size": 2}
    unknown = {"status": "unknown", "cwd": None, "step": None}
    assert (known | unknown | {"gpus": [0, 1]}).items() <= job.items()
    assert "belongs to root" in job["summary"] and job["host_memory_bytes"] > 100 << 20


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_the_overview_opens_a_job_comes_back_and_points_out_what_a_launcher_left(host):
    screen = Terminal([*host.prefix, TOOL, "--hang-after=1"], 80, 24, host.folder)
    try:
        screen.wait_for(r"everyday.py +HEALTHY(.*\n)+.*stuck.py +HUNG")
        screen.press("Down", "Enter")
        screen.wait_for(r"stuck.py.*\n.*HUNG(.*\n)+▶ 1 +STALLED(.*\n)+.*Esc jobs")
        screen.press("Escape")
        screen.wait_for(r"2 jobs(.*\n)+.*stuck.py +HUNG")
        tool("-9", host.hung, prefix=[*host.prefix, "sh", "-c", 'kill "$1" "$2"'])
        left = r"root's stuck.py holds 6.0 GiB of GPUs 2-3, and its launcher is gone"
        screen.wait_for(rf"2 jobs(.*\n)+! {left}")
        screen.press("Up", "Enter")
        screen.wait_for(r"left.*\n.*HEALTHY(.*\n)+Loss(.*\n)*.*Step time")
        screen.press("q")
        assert "Ranks 0-1 are running" in screen.wait_for("exit status 0")
    finally:
        screen.close()
    # A new look has not seen the launcher, and goes by what that left in its ranks.
    orphans = wait_until(lambda: [j for j in host.jobs("--json")["jobs"] if j["launcher_gone"]])
    assert [(job["pid"], job["status"]) for job in orphans] == [(host.ranks[host.hung][0], "hung")]
