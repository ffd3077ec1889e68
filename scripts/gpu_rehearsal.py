"""Runs `make test-gpu` on the stand-ins, as on a machine with one GPU and no network.

Needs Python 3.12, the folder `wheels`, and the right to make a network namespace.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.matrix import environment
from tests.stand_ins.build import HERE
from tests.support.gpus import StandInGpus


def main() -> int:
    python = environment("2.11.0", "3.12")
    with tempfile.TemporaryDirectory() as folder:
        variables = StandInGpus(Path(folder, "gpus")).job_variables(python)
        variables |= {"STAND_IN_GPUS": "1", "PATH": f"{HERE}/bin:{os.environ['PATH']}"}
        offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        make = ["make", "test-gpu", f"PYTHON={python}", f"CAPTURES={folder}/captures"]
        status = subprocess.call([*offline, *make], env=os.environ | variables)
        kinds = [path.suffix for path in Path(folder, "captures").glob("*")]
        print(f"It left {kinds.count('.gputop')} recordings and {kinds.count('.image')} images.")
    return status


if __name__ == "__main__":
    sys.exit(main())
