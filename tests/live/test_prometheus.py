"""A real job's metrics in a real Prometheus, with the rules and the dashboard that we ship."""

import contextlib
import json
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import psutil
import pytest
import yaml

from tests.support.jobs import torchrun, wait_until
from tests.support.ports import reserved_port
from tests.support.recipes import ROOT, blocks
from tests.support.tool import TOOL, refusal

needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs prometheus")


class Prometheus:
    def __init__(self, work, target):
        config = yaml.safe_load(
            blocks("Prometheus", "alerts.md")[1].replace("127.0.0.1:9400", target)
        )
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (work.folder / "prometheus.yml").write_text(json.dumps(config))
        shutil.copytree(ROOT / "monitoring", work.folder / "monitoring")
        self._address = f"127.0.0.1:{reserved_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]
        server = work.start(
            ["prometheus", *flags, f"--web.listen-address={self._address}"], stderr=subprocess.PIPE
        )
        assert any(b"Server is ready" in line for line in server.stderr)

    def query(self, expression):
        url = f"http://{self._address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)["data"]["result"]

    def wait_for(self, expression):
        return wait_until(lambda: self.query(expression))


@needs_prometheus
@pytest.mark.pace
def test_a_job_from_its_pace_through_a_hang_to_its_death(work, gpus):
    job, port = work.start(torchrun(2, "steered.py")), reserved_port()
    work.hear()
    gpus.set(*({"pids": {rank.pid: 1 << 30}} for rank in job.children()))
    (work.folder / "crawl").touch()
    command = [TOOL, "attach", job.pid, f"--metrics={port}", "--hang-after=2", "-i0.3"]
    monitor, target = work.start(command, gpus.variables), f"127.0.0.1:{port}"
    prometheus = Prometheus(work, target)
    (rate,) = prometheus.wait_for("gputop_dist_steps_per_second > 0")
    assert float(rate["value"][1]) <= 50, "a step sleeps for 20 ms"
    listening = [c.laddr for c in monitor.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", port)]
    prometheus.wait_for('gputop_dist_findings{kind="straggler"} == 1')
    assert prometheus.query('ALERTS{alertstate="firing"}') == []

    (work.folder / "stall").touch()
    prometheus.wait_for('ALERTS{alertname="TrainingHung",alertstate="firing"}')
    suspects = {
        s["metric"]["rank"]: s["value"][1] for s in prometheus.query("gputop_dist_rank_suspect")
    }
    assert suspects == {"0": "0", "1": "1"}
    panels = json.loads((ROOT / "monitoring/grafana.json").read_text())["panels"]
    for expression in (own["expr"] for panel in panels for own in panel["targets"]):
        expression = expression.replace("$instance", target)
        earlier = f"max_over_time(({expression})[2m:1s])"
        assert prometheus.query(expression) or prometheus.query(earlier), expression
    with urllib.request.urlopen(f"http://{target}/metrics") as answer:
        text = answer.read()
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    names = {line.split()[2] for line in text.decode().splitlines() if line.startswith("# TYPE")}
    manual = (ROOT / "docs/alerts.md").read_text()
    assert [n for n in names if f"`{n.removeprefix('gputop_dist_')}`" not in manual] == []

    (work.folder / "raise").touch()
    (work.folder / "stall").unlink()
    # Another client, which sees the end first, must not cost Prometheus its last scrape.
    with contextlib.suppress(OSError):
        while monitor.poll() is None:
            urllib.request.urlopen(f"http://{target}/metrics").close()
            time.sleep(0.02)
    assert monitor.wait() == 4
    prometheus.wait_for('ALERTS{alertname="TrainingFailed",alertstate="firing"}')


@needs_prometheus
@pytest.mark.no_torch
def test_the_rules_fire_when_they_should(data):
    subprocess.run(["promtool", "check", "rules", ROOT / "monitoring/alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", data / "alerts-test.yml"], check=True)


@pytest.mark.no_torch
def test_a_port_in_use_is_refused_before_the_job_starts(tmp_path):
    variables, job = {"XDG_STATE_HOME": str(tmp_path)}, ["--", "touch", tmp_path / "ran"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("run", f"--metrics={port}", *job, variables=variables)
    assert f"port {port} is in use" in line
    line = refusal("run", "--metrics=192.0.2.1:9400", *job, variables=variables)
    assert "an address of this host" in line and not (tmp_path / "ran").exists()
