"""What has to be right on every build of torch and Python. `make matrix` runs these on each."""

import json
import subprocess

import pytest

from gputop_dist.probes.process import Process
from tests.support.environments import torch_release
from tests.support.jobs import PYTHON, marked_line, torchrun
from tests.support.tool import cited, first_alarm, gist, tool, watching

pytestmark = [
    pytest.mark.launchers,
    pytest.mark.skipif(torch_release(PYTHON) < (2, 4), reason="groups are read from torch 2.4"),
]

SCRIPT = "thirty_steps.py"


@pytest.fixture(scope="module")
def hung(shared_work):
    """The launcher's pid, the stuck rank's, and torch's own word on its version."""
    job = shared_work.start(torchrun(2, SCRIPT))
    stuck, version = shared_work.hear().split()
    return job.pid, int(stuck), version


def test_the_rank_the_line_and_the_sequence_number(hung):
    with watching(hung[0]) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1]), report["verdict"]
    assert cited(report) == [marked_line(SCRIPT, "stuck")]
    assert report["ranks"][0]["location"]["line"] == marked_line(SCRIPT, "waiting")
    assert [rank["collective"]["seq"] for rank in report["ranks"]] == [31, 30]


def test_torchs_version(hung):
    process = Process.open(hung[1])
    assert process.has_torch() and dict(process.settings())["torch"] == hung[2]


def test_the_count_of_backward_passes(hung):
    process = Process.open(hung[1])
    assert process.collectives()
    library = f"/proc/{hung[1]}/root{process.image.libraries['cpu'].path}"
    if b".symtab" not in subprocess.check_output(["readelf", "--sections", "--wide", library]):
        assert process.backward_passes() is None
        pytest.skip("this build is stripped, and only a symbol leads to the count")
    assert process.backward_passes() == 31


def test_native_frames_reach_from_the_kernel_into_torch(hung):
    waiting = json.loads(tool("dump", hung[0], "--json").stdout)["ranks"][0]
    (main,) = (thread for thread in waiting["stacks"][0]["threads"] if thread["main"])
    functions = [frame["function"] for frame in main["native_frames"]]
    assert "c10d::Work::wait" in functions and "pthread_cond_" in " ".join(functions), functions
