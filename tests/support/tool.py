"""Runs gputop-dist as a user would."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.jobs import PATIENCE, nccl_backend

TOOL = str(Path(sys.executable).with_name("gputop-dist"))
ALARMS = ("hung", "failed")


def tool(*arguments, variables=None, prefix=(), **options):
    command = [*prefix, TOOL, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "timeout": PATIENCE} | options
    environment = os.environ | (variables or {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def once(*arguments, **options):
    """The exit status and the report."""
    done = tool(*arguments, "--once", "--json", **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def refusal(*arguments, status=1, **options):
    """The one line that says what is wrong, and what to do."""
    done = tool(*arguments, **options)
    assert (done.returncode, done.stdout) == (status, ""), done
    (line,) = done.stderr.splitlines()
    assert line.startswith("gputop-dist: ") and "; " in line
    return line


def capture_folder():
    """Where to keep a recording of each watched job, and memory images, if that is asked for."""
    name = os.environ.get("GPUTOP_DIST_TEST_CAPTURE")
    if name:
        os.makedirs(name, exist_ok=True)
    return Path(name) if name else None


def _kept_recording():
    folder = capture_folder()
    if not folder:
        return []
    file, _, test = os.environ["PYTEST_CURRENT_TEST"].rpartition("::test_")
    test = test.rpartition(" ")[0].removesuffix("@torch")
    if Path(file).parent.name == "gpu":
        test = f"{nccl_backend()}-{test}"
    path = Path(folder, re.sub(r"[^\w.]+", "-", test).strip("-") + ".gputop")
    path.unlink(missing_ok=True)
    return ["--record", path]


def _await_a_profile(reports):
    """Most tests end just before the first one, and a golden file should have what users get."""
    for report in itertools.islice(reports, 5):
        if any((rank["profile"] or {}).get("samples") for rank in report["ranks"]):
            return


@contextlib.contextmanager
def watching(*arguments, variables=None, prefix=(), hang_after=1.5):
    """The reports of `attach --json`, as they come."""
    command = [*prefix, TOOL, "attach", *map(str, arguments), "--json", "--interval=0.3"]
    command += [f"--hang-after={hang_after}"] if hang_after else []
    command += (kept := [] if "--record" in arguments else _kept_recording())
    environment = os.environ | (variables or {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield (reports := map(json.loads, process.stdout))
            if kept:
                _await_a_profile(reports)
        finally:
            _terminate(process)


def _terminate(process):
    """To enter a namespace of pids nsenter forks, and it passes no signal to its child."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.poll() is None:
            started = psutil.Process(process.pid)
            forked = started.children() if started.name() == "nsenter" else []
            (forked[0] if forked else started).terminate()


def first(reports, wanted):
    last = None
    for last in within(reports, PATIENCE):
        if wanted(last):
            return last
    raise AssertionError(f"the reports ended with {last}")


def first_alarm(reports):
    return first(reports, lambda report: report["verdict"]["status"] in ALARMS)


def within(reports, seconds):
    """Those of the next `seconds`, for a test in which no report marks the end."""
    began = None
    for report in reports:
        began = began or report["time"]
        yield report
        if report["time"] - began > seconds:
            return


def without_alarm(reports):
    for report in reports:
        assert report["verdict"]["status"] not in ALARMS, report["verdict"]
        yield report


def outlasting(reports, seconds, wanted):
    """Those of the next `seconds`, and then as many more as it takes to reach a wanted one."""
    seen = list(within(reports, seconds))
    if not wanted(seen[-1]):
        first(reports, lambda report: seen.append(report) or wanted(report))
    return seen


def handover(reports, tell):
    """For the `in_turn` jobs: the first report that names rank 0, after the one before it."""
    before = first(reports, lambda r: gist(r)[2] == [1] and r["time"] - r["verdict"]["since"] > 3)
    tell()
    for report in without_alarm(reports):
        if 0 in report["verdict"]["ranks"]:
            return before, report
        before = report
    raise AssertionError("rank 0 was never named")


def gist(report):
    verdict = report["verdict"]
    return verdict["status"], verdict["kind"], verdict["ranks"]


def cited(report):
    return [site["line"] for site in report["verdict"]["sites"]]
