"""The Pythons that people install, each with a device mapped below it as a CUDA context does."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.environments import site_packages
from tests.support.jobs import PYTHON, marked_line, torchrun
from tests.support.tool import cited, first_alarm, gist, once, watching

pytestmark = pytest.mark.launchers

SCRIPT = "low_device.py"
DEVICE = range(0x200200000, 0x200400000)
RELEASE = f"{sys.version_info.major}.{sys.version_info.minor}"
CONDAS = Path(sys.prefix, "conda/bin/python")
DEBIANS = Path(f"/usr/bin/python{RELEASE}")
DEBIANS_LIBRARY = Path(f"/usr/lib/x86_64-linux-gnu/libpython{RELEASE}.so.1.0")


def hung_job(work, command, **variables):
    if missing := [str(part) for part in command if isinstance(part, Path) and not part.exists()]:
        pytest.skip(f"needs {missing[0]}")
    launch = torchrun(2, "--no-python", *command, SCRIPT)
    job = work.start(launch, {"PYTHONPATH": str(site_packages(PYTHON)), **variables})
    work.hear()
    with watching(job.pid) as reports:
        first_alarm(reports)
    return job.pid


def check_the_verdict(pid, **options):
    status, report = once("attach", pid, "--hang-after=1", **options)
    assert (status, gist(report)) == (3, ("hung", "absent", [1]))
    assert cited(report)[0] == marked_line(SCRIPT, "stuck")
    assert report["ranks"][1]["progress"]["step"] == 20


def traced(folder, *options):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    calls = "trace=process_vm_readv,openat"
    return ["strace", "-fqq", "-e", calls, *options, "-o", folder / "trace"]


def test_on_condas_python_the_device_is_never_read(work):
    pid = hung_job(work, [CONDAS])
    check_the_verdict(pid, prefix=traced(work.folder))
    trace = (work.folder / "trace").read_text()
    addresses = [int(found, 16) for found in re.findall(r"iov_base=0x([0-9a-f]+)", trace)]
    assert len(addresses) > 100 and not any(address in DEVICE for address in addresses)
    assert '/mem"' not in trace

    # Where a sandbox refuses that call, nothing turns to the file that can reach a driver.
    refused = traced(work.folder, "-e", "inject=process_vm_readv:error=EPERM")
    status, report = once("attach", pid, "--hang-after=1", prefix=refused)
    assert (status, report["unavailable"][0]["source"]) == (3, "memory")
    assert "forbids process_vm_readv" in " ".join(report["verdict"]["evidence"])
    assert '/mem"' not in (work.folder / "trace").read_text()


def test_the_program_is_found_above_its_libraries(work):
    """They lie below it under `ulimit -s unlimited`, which many clusters set."""
    check_the_verdict(hung_job(work, ["prlimit", "--stack=unlimited", CONDAS]))


def test_a_libpython_that_never_runs_is_passed_over(work):
    if not DEBIANS_LIBRARY.exists():
        pytest.skip(f"needs {DEBIANS_LIBRARY}")
    check_the_verdict(hung_job(work, [DEBIANS], UNUSED_LIBPYTHON=os.fspath(DEBIANS_LIBRARY)))
