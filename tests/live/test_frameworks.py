"""Real Trainer, Lightning and accelerate jobs, and a real IPython."""

import math

import pytest

from tests.support.jobs import PYTHON, marked_line
from tests.support.rates import assert_true_rate, step_times, with_shares
from tests.support.tool import first, first_alarm, tool, watching

SCRIPT = "frameworks.py"


@pytest.mark.pace
@pytest.mark.parametrize(
    ("name", "source"),
    [("trainer", "Trainer's"), ("lightning", "Lightning's"), ("accelerate", "`completed_steps`")],
)
def test_steps_progress_shares_and_places(work, forker, name, source):
    pid = work.fork(forker, [SCRIPT, name, "2"])
    work.hear()

    def is_in_the_model(report):
        places = [rank["place"] or {} for rank in report["ranks"]]
        return any(
            place.get("part") == "forward"
            and (place["frame"] or {"file": ""})["file"].endswith("modeling_llama.py")
            and place["site"]["line"] == marked_line(SCRIPT, name)
            for place in places
        )

    with watching(pid, hang_after=None) as reports:
        assert_true_rate(reports, work, "optimizer")
        first(reports, is_in_the_model)
        shares = with_shares(reports)["ranks"][0]["time_shares"]
        report = first(reports, lambda report: report["ranks"][0]["progress"]["seconds_left"])
    times = step_times(work)
    progress = report["ranks"][0]["progress"]
    earlier, now = (sum(time < report["time"] - age for time in times) for age in (5, 0))
    assert earlier - 1 <= progress["step"] <= now + 1
    assert (progress["total_steps"], source in progress["source"]) == (5000, True)
    assert progress["loss"] == pytest.approx(math.log(256), abs=0.2)
    assert min(shares["forward"], shares["backward"]) > shares["other"]


@pytest.mark.launchers
def test_a_notebooks_cell_shows_its_source(work):
    cell = "import threading, torch, signals\nsignals.say()\nthreading.Event().wait()  # in a cell"
    shell = "import IPython, sys; IPython.InteractiveShell().run_cell(sys.argv[1])"
    job = work.start([PYTHON, "-c", shell, cell], {"IPYTHONDIR": str(work.folder)})
    work.hear()
    with watching(job.pid) as reports:
        assert first_alarm(reports)["verdict"]["sites"][0]["file"].startswith("<ipython-input-")
    assert "threading.Event().wait()  # in a cell" in tool("dump", job.pid).stdout
