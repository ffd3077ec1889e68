"""Real runs are recorded, and then compared, summed up and profiled."""

import json
import shutil

import pytest

from tests.support.jobs import end_all, marked_line
from tests.support.tool import first, tool, watching

SCRIPT = "everyday.py"
LOGGING = marked_line(SCRIPT, "log")
# The new line goes above the old one of the same kind, and so takes its number.
EDIT = (
    "        time.sleep(0.02)  # log\n",
    "        time.sleep(0.1 * (rank == 1))\n        time.sleep(0.02)  # log\n",
)


@pytest.fixture(scope="module")
def runs(shared_work, forker):
    """The script as it is, a copy of it, and a copy with a new line on a new setting."""
    folder, paths = shared_work.folder, []
    shutil.copy(folder / SCRIPT, folder / "again.py")
    (folder / "edited.py").write_text((folder / SCRIPT).read_text().replace(*EDIT))
    for script in (SCRIPT, "again.py", "edited.py"):
        variables = {"NCCL_ALGO": "Ring"} if script == "edited.py" else {}
        pid = shared_work.fork(forker, [script, "healthy", "2"], variables)
        shared_work.hear()
        paths.append(folder / f"{script}.gputop")
        with watching(pid, "--record", paths[-1], hang_after=None) as reports:
            first(reports, lambda r: (r["ranks"][0]["profile"] or {}).get("seconds", 0) > 7)
        end_all(shared_work.processes())
    return paths


def compared(a, b):
    done = tool("compare", a, b, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_line_that_was_added_is_named_with_its_rank(runs):
    found = compared(runs[0], runs[2])
    assert [(site["line"], site["function"]) for site in found["sites"]] == [(LOGGING, "train")]
    assert (found["change"], found["ranks"]) == ("slower", [1])
    seconds = found["step_seconds"]
    assert seconds["b"] - seconds["a"] == pytest.approx(0.1, abs=0.03)
    assert found["summary"].endswith(f"in train (edited.py:{LOGGING}), on rank 1.")
    assert {"name": "NCCL_ALGO", "a": None, "b": "Ring"} in found["differences"]
    assert tool("compare", runs[0], runs[2]).stdout.startswith(found["summary"][:60])


def test_two_runs_of_one_job_show_no_change(runs):
    found = compared(runs[0], runs[1])
    assert (found["change"], found["sites"]) == ("same", [])


def test_a_recording_is_summed_up_and_profiled(runs):
    run = json.loads(tool("dump", runs[0], "--json").stdout)["run"]
    steps = run["last_step"] - run["first_step"]
    assert run["step_seconds"] == pytest.approx((run["end"] - run["start"]) / steps, rel=0.25)
    counts = {}
    for line in tool("profile", runs[2]).stdout.splitlines():
        stack, _, count = line.rpartition(" ")
        counts[stack] = int(count)
    own = max((stack for stack in counts if stack.startswith("rank 1;")), key=counts.get)
    assert own.endswith(f"edited.py:{LOGGING});[other]")
