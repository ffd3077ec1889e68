"""Real Ray, in network namespaces that lead nowhere."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import ADDRESSES, Nodes, can_run_sshd
from tests.support.jobs import PYTHON, marked_line
from tests.support.recipes import ON_PATH, blocks
from tests.support.tool import cited, first, first_alarm, gist, once, refusal, tool, watching

SCRIPT = "ray_jobs.py"
RAY = Path(PYTHON).with_name("ray")
# Ray would report its usage, ask clouds' metadata servers for a TPU, and seek an outward address.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "TPU_WORKER_ID": "0",
    "TPU_NAME": "none",
    "TPU_TOPOLOGY": "1x1",
    "TPU_ACCELERATOR_TYPE": "v4-8",
    "RES_OPTIONS": "attempts:0",
}


class Ray:
    def __init__(self, work, folder):
        self.work = work
        (work.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.variables = QUIET | ON_PATH | {"HOME": str(work.folder), "TEST_RAY_FOLDER": folder}
        self.variables["PYTHONPATH"] = str(work.folder)
        unshare = ["unshare", "--net", "sh", "-ec"]
        holder = work.start([*unshare, "ip link set lo up; echo up > said; exec sleep infinity"])
        work.hear()
        self._network = Path(f"/proc/{holder.pid}/ns/net").readlink()
        assert self._network != Path("/proc/self/ns/net").readlink()
        self._inside = ["nsenter", "--net", f"--target={holder.pid}"]

    def start(self, *command, **options):
        return self.work.start([*self._inside, *command], self.variables, **options)

    def end_all(self):
        networks = {p: Path(f"/proc/{p.pid}/ns/net") for p in psutil.process_iter()}
        for process, network in networks.items():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                if network.readlink() == self._network:
                    process.kill()

    def make_token(self):
        assert self.start(RAY, "get-auth-token", "--generate").wait() == 0

    def start_node(self, inside, address, *flags):
        flags += "--block", f"--node-ip-address={address}", f"--object-store-memory={100 << 20}"
        if "--head" in flags:
            flags += "--include-dashboard=false", f"--temp-dir={self.variables['TEST_RAY_FOLDER']}"
        command = [*inside, RAY, "start", *flags]
        node = self.work.start(command, self.variables, stdout=subprocess.PIPE)
        assert any(b"Ray runtime started" in line for line in node.stdout)
        return node

    def start_cluster(self):
        self.make_token()
        head = self.start_node(self._inside, "127.0.0.1", "--head", "--num-cpus=6")
        self.variables["RAY_ADDRESS"] = "127.0.0.1:6379"
        (self.raylet,) = [child for child in head.children() if child.name() == "raylet"]


def open_ray(work):
    if subprocess.run([PYTHON, "-c", "import ray"], capture_output=True).returncode:
        pytest.skip("needs Ray")
    # The paths of its sockets have to be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield (ray := Ray(work, folder))
        # Its agents hide their environment, and with that the mark by which they would be found.
        ray.end_all()


@pytest.fixture
def own_ray(work, namespaces):
    yield from open_ray(work)


@pytest.fixture(scope="module")
def cluster(shared_work, namespaces):
    for ray in open_ray(shared_work):
        ray.start_cluster()
        yield ray


@pytest.fixture
def driver(cluster):
    started = []

    def start(scenario):
        started.append(cluster.start(PYTHON, SCRIPT, scenario))
        return started[-1], [int(pid) for pid in cluster.work.hear().split()]

    yield start
    workers = [child for child in cluster.raylet.children() if "libtorch" in maps_of(child)]
    for process in started:
        process.kill()
    psutil.wait_procs(workers, 60)
    (cluster.work.folder / "finish").unlink(missing_ok=True)


def maps_of(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process.pid}/maps").read_text()
    return ""


def is_training(report):
    return gist(report)[0] == "healthy" and report["job"]["steps_per_second"]


def test_the_recipe_follows_a_healthy_run_from_before_ray_to_its_end(own_ray):
    work = own_ray.work
    shutil.copy(work.folder / SCRIPT, work.folder / "train.py")
    pipes = {"stdout": subprocess.PIPE, "text": True}
    shell = own_ray.start("sh", "-c", blocks("Ray")[0], **pipes)
    lines = []
    for line in shell.stdout:
        lines.append(line)
        print(line, end="")
        if "HEALTHY  Ranks 0-1 are running" in line:
            (work.folder / "finish").touch()
    said = "".join(lines)
    assert "FINISHED" in said and "HUNG" not in said and "FAILED" not in said, said
    assert shell.wait() == 0


def test_a_deadlock_from_the_driver_the_raylet_and_a_worker(cluster, driver):
    process, (worker,) = driver("unreported")
    for pid in (process.pid, cluster.raylet.pid, worker):
        with watching(pid) as reports:
            report = first_alarm(reports)
        assert gist(report) == ("hung", "no_progress", [1])
        assert cited(report)[0] == marked_line(SCRIPT, "stuck")
        job = report["job"]
        assert (job["launcher"], job["pid"], job["script"]) == ("ray", process.pid, SCRIPT)
        assert [rank["local_rank"] for rank in report["ranks"]] == [0, 1]
    with watching(worker) as reports:
        first_alarm(reports)
        process.terminate()
        *_, last = reports
    assert gist(last) == ("failed", "died", []), [rank["exit"] for rank in last["ranks"]]


def test_two_teams_under_one_raylet_stay_apart(cluster, driver):
    process, pids = driver("teams")
    for pid in (process.pid, cluster.raylet.pid):
        assert "2 jobs run under" in refusal("attach", pid)
    listed = json.loads(tool("jobs", "--json").stdout)["jobs"]
    ours = [job for job in listed if (job["launcher"], job["script"]) == ("ray", SCRIPT)]
    teams = sorted((pids.index(job["pid"]) // 2, job["world_size"]) for job in ours)
    assert teams == [(0, 2), (1, 2)]

    with watching(pids[0]) as reports:
        report = first(reports, lambda report: gist(report)[0] != "healthy")
    assert [rank["pid"] for rank in report["ranks"]] == pids[:2]
    assert gist(report) == ("unknown", None, [])
    assert "other actors may be working" in report["verdict"]["summary"]

    _, report = once("attach", pids[2], "--hang-after=1")
    assert [rank["pid"] for rank in report["ranks"]] == pids[2:]
    assert gist(report) == ("hung", "absent", [1])
    assert "waiting for the driver's next call" in report["verdict"]["summary"]


def test_a_killed_worker_its_restart_and_then_an_exception(cluster, driver, tmp_path):
    process, (worker,) = driver("restarted")
    hook = f"--on-event=cat >> {tmp_path}/events"
    with watching(process.pid, hook, hang_after=None) as reports:
        first(reports, is_training)
        psutil.Process(worker).kill()
        report = first_alarm(reports)
        assert (gist(report), report["ranks"][1]["exit"]["code"]) == (("failed", "died", [1]), -9)
        # On a crowded host the monitor's next look may come only once the new team has met.
        (monitor,) = [child for child in psutil.Process().children() if hook in child.cmdline()]
        monitor.suspend()
        try:
            successor = int(cluster.work.hear())
        finally:
            monitor.resume()
        # A look that the pause has cut in two may find only a part of the new team, and says so.
        report = first(reports, lambda r: is_training(r) and not r["job"]["unseen_ranks"])
        assert report["ranks"][1]["pid"] == successor
        assert [attempt["verdict"]["ranks"] for attempt in report["job"]["attempts"]] == [[1]]
        (cluster.work.folder / "raise").touch()
        *_, last = reports
    assert (gist(last), cited(last)[0]) == (
        ("failed", "died", [1]),
        marked_line("steered.py", "raised"),
    )
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    failures = [e["verdict"]["summary"] for e in events if e["event"]["type"] == "failed"]
    assert ["SIGKILL" in failures[0], "raised ValueError" in failures[1]] == [True, True]


def test_a_team_on_two_nodes_whose_driver_is_on_a_third(work, namespaces):
    if not can_run_sshd():
        pytest.skip("needs Debian's openssh-server, openssh-client and iproute2")
    for ray in open_ray(work):
        nodes, head = Nodes(work), f"{ADDRESSES['login']}:6379"
        ray.variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "GLOO_SOCKET_IFNAME": "eth0"}
        ray.make_token()
        ray.start_node(nodes.inside("login"), ADDRESSES["login"], "--head", "--num-cpus=0")
        for name in ("node1", "node2"):
            ray.start_node(nodes.inside(name), ADDRESSES[name], f"--address={head}", "--num-cpus=1")
        variables = ray.variables | {"RAY_ADDRESS": head, "TEST_RAY_NODE": ADDRESSES["login"]}
        work.start([*nodes.inside("login"), PYTHON, SCRIPT, "steered"], variables)
        work.hear()
        login = {"variables": nodes.variables, "prefix": nodes.on_login}
        with watching("--hosts=node[1-2]", **login) as reports:
            report = first(reports, is_training)
            assert sorted(rank["host"] for rank in report["ranks"]) == ["node1", "node2"]
            (work.folder / "stall").touch()
            assert gist(first_alarm(reports)) == ("hung", "absent", [1])
            (work.folder / "stall").unlink()
            first(reports, is_training)
            (work.folder / "finish").touch()
            *_, last = reports
        assert gist(last) == ("finished", None, [])
