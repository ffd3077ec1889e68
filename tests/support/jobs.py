"""Starts real jobs, waits for their signal, and ends every process that they made."""

import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.environments import torch_release
from tests.support.ports import reserved_port

JOBS = Path(__file__).parent.parent / "jobs"
PYTHON = os.environ.get("GPUTOP_DIST_TEST_PYTHON", sys.executable)
"""The Python that runs the jobs. `make matrix` points it at other releases of torch."""
PATIENCE = int(os.environ.get("GPUTOP_DIST_TEST_PATIENCE", 120))
"""Seconds to wait for a signal. An emulated machine needs more."""


def nccl_backend():
    """What a job gets when it asks for "nccl"."""
    is_new = torch_release(PYTHON) >= (2, 15) and os.environ.get("TORCH_DIST_USE_NCCL2") != "0"
    return "nccl2" if is_new else "nccl"


def torchrun(ranks, *arguments, module="torch.distributed.run"):
    address = ["--master_addr=127.0.0.1", f"--master_port={reserved_port()}"]
    return [PYTHON, "-m", module, *address, f"--nproc_per_node={ranks}", *arguments]


def marked_line(script, mark):
    """The number of the line of a job's script that ends in `# mark`."""
    lines = (JOBS / script).read_text().splitlines()
    (number,) = [at for at, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]
    return number


def assert_all_end(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
            assert select.select([handle], [], [], PATIENCE)[0], f"process {pid} was left behind"


def wait_until(holds):
    """For a state that gives no signal. The test's own timeout ends a wait that is in vain."""
    while not (found := holds()):
        time.sleep(0.1)
    return found


def end_tree(root):
    with contextlib.suppress(psutil.NoSuchProcess):
        end_all([root, *root.children(recursive=True)])


def end_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Workplace:
    """A folder with the job scripts in it, and a pipe through which jobs say how far they are."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        for script in JOBS.glob("*.py"):
            shutil.copy2(script, folder)
        for name in ("said", "told"):
            os.mkfifo(folder / name)
        self._said, self._told = (os.open(folder / name, os.O_RDWR) for name in ("said", "told"))
        self._heard = b""
        self._started = []
        self._forked = []
        self.log = folder / "log"
        self.environment = os.environ | {
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(reserved_port()),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "TMPDIR": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),  # torch leaves its dumps there.
            "XDG_STATE_HOME": str(folder / "state"),
            "TEST_OUTER_NETWORK": os.readlink("/proc/self/ns/net"),
            "TEST_WORKPLACE": str(folder),
        }

    def start(self, command, variables=None, **options):
        environment = self.environment | (variables or {})
        with self.log.open("ab") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log} | options
            process = psutil.Popen(
                list(map(str, command)), cwd=self.folder, env=environment, **options
            )
        self._started.append(process)
        return process

    def fork(self, forker, arguments, variables=None):
        """Runs a script in a fork of `forker.py`, and returns its pid."""
        environment = self.environment | (variables or {})
        request = {"folder": str(self.folder), "environment": environment, "arguments": arguments}
        print(json.dumps(request), file=forker.stdin, flush=True)
        self._forked.append(psutil.Process(int(forker.stdout.readline())))
        return self._forked[-1].pid

    def hear(self):
        """The next line that a job has said."""
        for _ in range(4 * PATIENCE):
            if b"\n" in self._heard:
                line, _, self._heard = self._heard.partition(b"\n")
                return line.decode()
            if select.select([self._said], [], [], 0.25)[0]:
                self._heard += os.read(self._said, 4096)
            elif not self.processes():
                break
        raise AssertionError(f"the job said nothing:\n{self.log.read_text()[-4000:]}")

    def forget_said(self):
        while select.select([self._said], [], [], 0)[0]:
            os.read(self._said, 4096)
        self._heard = b""

    def tell(self, listeners=1):
        os.write(self._told, b"." * listeners)

    def state_files(self, pattern):
        """The logs and recordings that `run` has kept."""
        return list((self.folder / "state/gputop-dist").glob(pattern))

    def processes(self):
        """Also those whose parents have died."""
        found = [process for process in self._forked if process.is_running()]
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                # /proc shows a fork with its forker's variables, so only its folder tells.
                mark = process.environ().get("TEST_WORKPLACE")
                if mark and str(self.folder) in (mark, process.cwd()):
                    found.append(process)
        return found + [process for process in self._started if process.poll() is None]

    def close(self):
        for process in self._started + self._forked:
            end_tree(process)
        end_all(self.processes())
        for process in self._started:
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    stream.close()
        os.close(self._said)
        os.close(self._told)
