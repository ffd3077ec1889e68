"""What a node's reader costs on the real 8-rank job, installed and sent."""

import shlex
import subprocess
from functools import partial

from gputop_dist.sources.remote.sending.parcel import parcel
from gputop_dist.sources.remote.sending.script import SENT
from scripts.bench.local import Job, cost, medians, running, seconds_for
from tests.support.tool import TOOL

_READERS = {"installed": f"exec {shlex.quote(TOOL)} node", "sent": SENT}


def attach(job: Job, script: str, option: str) -> list[object]:
    """A shell here takes the place of ssh."""
    ssh = f"GPUTOP_DIST_SSH={shlex.join(['sh', '-c', script])}"
    return [*job.with_gpus, ssh, TOOL, "attach", "--hosts=here", "--hang-after=1", option]


def main() -> None:
    print(f"A reader is sent as {len(parcel()) / 1e3:.0f} kB")
    with running() as job:
        for name, script in _READERS.items():
            command = attach(job, script, "--json")
            monitor = job.work.start(command, stdout=subprocess.PIPE)
            monitor.stdout.readline()
            job.work.start(["cat"], stdin=monitor.stdout, stdout=subprocess.DEVNULL)
            print(f"  {name}: {cost(monitor.children()[0])}")
            monitor.terminate()
            monitor.wait()
        job.hang()
        for name, script in _READERS.items():
            (seconds,) = medians(partial(seconds_for, attach(job, script, "--once")))
            print(f"  {name}, to a verdict: {seconds:.2f} s")


if __name__ == "__main__":
    main()
