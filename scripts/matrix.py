"""Runs the readers against many releases of torch and Python, and writes the support table.

    python -m scripts.matrix [--capture] [TORCH:PYTHON...]

Each environment is a CUDA build of several gigabytes, kept under ~/.cache/gputop-dist/matrix.
`--capture` also rewrites the memory images in tests/data. With rows given, only those are run, and
the table keeps its other rows.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tests.support import images

ROOT = Path(__file__).resolve().parent.parent
UV = str(Path(sys.executable).with_name("uv"))
RELEASES = (
    *("2.0.1", "2.4.1", "2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0"),
    *("2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"),
)
ROWS = (
    "1.13.1:3.10",
    *(f"{release}:3.11" for release in RELEASES),
    *("2.8.0:3.9", "2.9.1:3.10", "2.9.1:3.12", "2.9.1:3.13", "2.9.1:3.14"),
)
COLUMNS = {
    "Verdict and stacks (gloo)": (("test_launcher[",), "live"),
    "Threads, against py-spy": (("test_it_agrees", "test_it_tells"), "live"),
    "Time shares, steps and progress": (("test_it_samples", "live.test_pace"), "live"),
    "gloo counters": (("test_gloo_groups",), "live"),
    "gloo ring and call sites": (("test_gloo_ring", "test_no_wrong_entry"), "live"),
    "NCCL ring and counters": (("test_nccl_ring",), "stand-ins"),
    "Work in hand, and the allocator": (("test_work_in_hand",), "stand-ins"),
    "NCCL verdicts": (
        (
            "gpu.test_verdicts",
            "gpu.test_simulator",
            "gpu.test_nvml",
            "gpu.test_pace",
            "gpu.test_allocator",
        ),
        "stand-ins",
    ),
}
_READER_TESTS = (
    *(
        f"tests/live/test_python_reader.py::test_it_{name}[job]"
        for name in ("agrees_with_py_spy_and_sees_more", "tells_the_kinds_of_wait_apart")
    ),
    "tests/live/test_recorder.py",
    "tests/live/test_launchers.py::test_launcher[torchrun]",
    "tests/gpu/test_recorder.py",
)
_PACE_TESTS = (
    "tests/live/test_python_reader.py::test_it_samples_frames_progress_and_the_collector[job]",
    "tests/live/test_pace.py::test_the_true_rate_of_steps[accumulation-optimizer]",
    "tests/live/test_pace.py::test_progress_is_that_of_the_training_loop_and_never_the_evaluations",
)
_MARK = "<!-- make matrix -->\n"


def _tests_of(release: str, python: str) -> list[str]:
    """From torch 2.14 a release gets all that `make test-nccl` runs."""
    version = tuple(map(int, release.split(".")[:2]))
    tests = [*_READER_TESTS[:-1], "tests/gpu"] if version >= (2, 14) else list(_READER_TESTS)
    # Their jobs need torch 2.4, and a profile needs Python 3.10.
    return [*_PACE_TESTS, *tests] if version >= (2, 4) and python != "3.9" else tests


def _cell(cases: list[ElementTree.Element], names: tuple[str, ...], passed: str) -> str:
    own = [c for c in cases if any(n in c.attrib["classname"] + c.attrib["name"] for n in names)]
    if any(child.tag in ("failure", "error") for case in own for child in case):
        return "**fails**"
    return passed if any(case.find("skipped") is None for case in own) else "-"


def run_row(release: str, python: str, capture: bool) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "GPUTOP_DIST_TEST_PYTHON": str(environment(release, python)),
            "GPUTOP_DIST_TEST_CAPTURE": folder,
        }
        command = [sys.executable, "-m", "pytest", "-q", "-rf", "--tb=short", "--timeout=90"]
        command += [f"--junitxml={folder}/results", *_tests_of(release, python)]
        status = subprocess.call(command, cwd=ROOT, env=os.environ | variables)
        if status not in (0, 1):
            sys.exit(f"The tests could not be run on torch {release}.")
        cases = list(ElementTree.parse(f"{folder}/results").iter("testcase"))
        for image in Path(folder).glob("*.image") if capture and status == 0 else ():
            shutil.copy(image, images.FOLDER)
    return [_cell(cases, names, passed) for names, passed in COLUMNS.values()]


def main() -> int:
    if not shutil.which("g++"):
        sys.exit("The stand-ins for CUDA and NCCL need g++.")
    given = [word for word in sys.argv[1:] if word != "--capture"]
    page = ROOT / "docs/support.md"
    before, old, after = page.read_text().split(_MARK)
    known = (line.strip("| ").split(" | ") for line in old.splitlines()[2:])
    results = {f"{cells[0]}:{cells[1]}": cells for cells in known}
    for row in given or ROWS:
        release, python = row.split(":")
        print(f"torch {release} on Python {python}", flush=True)
        results[row] = [release, python, *run_row(release, python, "--capture" in sys.argv)]
    rows = [["torch", "Python", *COLUMNS], ["---"] * (2 + len(COLUMNS))]
    rows += [results[row] for row in dict.fromkeys((*ROWS, *given)) if row in results]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    print(table)
    page.write_text(_MARK.join((before, table, after)))
    return "fails" in table


if __name__ == "__main__":
    sys.exit(main())
