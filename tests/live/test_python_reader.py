"""Our reader of CPython's memory against py-spy, on each Python that can be found."""

import shutil
import subprocess
import time

import pytest

from gputop_dist.model.code import Handled
from gputop_dist.probes.cpython.spied import SpiedThreads
from gputop_dist.probes.cpython.stacks import StackFollower
from gputop_dist.probes.process import Process
from tests.support.jobs import PYTHON, marked_line


@pytest.mark.parametrize("name", [PYTHON, *(f"python3.{minor}" for minor in range(10, 15))])
def test_it_agrees_with_py_spy_and_sees_more(work, name):
    python = shutil.which(name)
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"{name} is not on the PATH")
    process = Process.open(work.start([python, "plain.py"]).pid)
    work.hear()
    follower = StackFollower(process)
    while not (follower.stack and all(t.kernel_wait == "lock" for t in follower.stack.threads)):
        follower.look(closely=True)
        assert follower.is_cheap, follower.problem
    follower.look(closely=True)

    def places(threads):
        return {t.ident: [(f.file, f.line, f.function) for f in t.frames] for t in threads}

    threads, main = follower.stack.threads, follower.stack.main
    assert len(threads) == 101
    assert places(threads) == places(SpiedThreads(process).look(time.time(), False))
    assert (main.callee.name, main.callee.receiver) == ("acquire", "lock")
    error = main.facts.exception
    assert error == Handled("KeyError", "label", error.site)
    assert error.site.line == marked_line("plain.py", "raise")
    values = {v.name: v.value for scope in main.facts.scopes for v in scope.variables}
    assert {"step": 41, "loss": 0.25, "len(shard)": 3, "LIMIT": 42}.items() <= values.items()
    assert "token" not in values
