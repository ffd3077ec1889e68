"""Runs the readers against many releases of torch and Python, and writes the support table.

    python -m scripts.matrix [--capture] [TORCH:PYTHON[:BUILD]...]

Each environment is a CUDA build of several gigabytes, kept under ~/.cache/gputop-dist/matrix.
`--capture` also rewrites the memory images in tests/data. With rows given, only those are run, and
the table keeps its other rows. BUILD is pypi (the default), uv, conda-forge, debian or aarch64.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from scripts import builds
from scripts.vm import guest, parts
from tests.support import images

ROOT = Path(__file__).resolve().parent.parent
RELEASES = (
    *("2.0.1", "2.4.1", "2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0"),
    *("2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0"),
)
ROWS = (
    "1.13.1:3.10",
    *(f"{release}:3.11" for release in RELEASES),
    *("2.8.0:3.9", "2.9.1:3.10", "2.9.1:3.12", "2.9.1:3.13", "2.9.1:3.14"),
    *("2.9.1:3.13t", "2.16.0:3.14t", "2.16.0:3.15", "2.16.0:3.12:uv"),
    *(
        "2.14.1:3.13:conda-forge",
        "2.6.0:3.13:debian",
        *(f"{r}:3.13:aarch64" for r in parts.TORCHES),
    ),
)
BUILDS = {
    "pypi": ("PyPI", builds.from_pypi),
    "uv": ("PyPI, uv's Python", builds.on_uvs_python),
    "conda-forge": ("conda-forge", builds.from_conda_forge),
    "debian": ("Debian 13", builds.from_debian),
    "aarch64": ("PyPI, aarch64", None),
}
COLUMNS = {
    "Rank and line (gloo)": (("test_launcher[", "test_the_rank_the_line"), "live"),
    "Sequence number, version and native frames": (
        ("test_the_rank_the_line", "test_torchs_version", "test_native_frames"),
        "live",
    ),
    "Backward passes": (("test_the_count_of_backward",), "live"),
    "Threads": (("test_it_agrees", "test_it_tells", "test_its_offsets"), "live"),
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
_THREAD_TESTS = tuple(
    f"tests/live/test_python_reader.py::test_it_{name}[job]"
    for name in ("agrees_with_python_and_sees_more", "tells_the_kinds_of_wait_apart")
)
_GLOO_TESTS = "tests/live/test_builds.py", "tests/live/test_recorder.py"
_OLD_TORCH_TEST = "tests/live/test_launchers.py::test_launcher[torchrun]"
# A job takes over a minute to start in the guest, so these are the fewest that fill its row.
_EMULATED_TESTS = (
    "tests/live/test_builds.py",
    *(f"tests/live/test_recorder.py::test_gloo_{name}" for name in ("groups", "ring")),
    "tests/gpu/test_recorder.py::test_nccl_ring_and_counters[full]",
    "tests/gpu/test_recorder.py::test_work_in_hand_and_the_allocator",
)
_PACE_TESTS = (
    "tests/live/test_python_reader.py::test_it_samples_frames_progress_and_the_collector[job]",
    "tests/live/test_pace.py::test_the_true_rate_of_steps[accumulation]",
    "tests/live/test_pace.py::test_progress_is_that_of_the_training_loop_and_never_the_evaluations",
)
_MARK = "<!-- make matrix -->\n"


def tests_of(release: str, python: str, build: str) -> list[str]:
    version = tuple(map(int, release.split(".")[:2]))
    if build == "aarch64":
        return [*_THREAD_TESTS, _PACE_TESTS[0], *_EMULATED_TESTS]
    tests = [*_THREAD_TESTS, *_GLOO_TESTS]
    if version < (2, 4):
        return [*tests, _OLD_TORCH_TEST]
    tests += _PACE_TESTS if python != "3.9" else ()  # A profile needs Python 3.10.
    if build in ("conda-forge", "debian"):  # These are built for the CPU.
        return tests
    # From torch 2.14 each release gets all that `make test-nccl` runs, on one Python.
    is_whole = version >= (2, 14) and python == "3.11"
    return [*tests, "tests/gpu" if is_whole else "tests/gpu/test_recorder.py"]


def _cell(cases: list[ElementTree.Element], names: tuple[str, ...], passed: str) -> str:
    own = [c for c in cases if any(n in c.attrib["classname"] + c.attrib["name"] for n in names)]
    if any(child.tag in ("failure", "error") for case in own for child in case):
        return "**fails**"
    if not own:
        return "not run"
    return passed if any(case.find("skipped") is None for case in own) else "-"


def run_row(release: str, python: str, build: str, capture: bool) -> list[str]:
    install, arguments = BUILDS[build][1], ["-q", "-rf", "--tb=short"]
    arguments += tests_of(release, python, build)
    with tempfile.TemporaryDirectory() as folder:
        if install is None:
            status = guest.run_tests(arguments, Path(folder), torch=release)
        else:
            variables = {
                "GPUTOP_DIST_TEST_PYTHON": str(install(release, python)),
                "GPUTOP_DIST_TEST_CAPTURE": folder,
            }
            command = [sys.executable, "-m", "pytest", "--timeout=90"]
            command += [f"--junitxml={folder}/results.xml", *arguments]
            status = subprocess.call(command, cwd=ROOT, env=os.environ | variables)
        if status not in (0, 1) or not Path(folder, "results.xml").exists():
            sys.exit(f"The tests could not be run on torch {release}.")
        cases = list(ElementTree.parse(f"{folder}/results.xml").iter("testcase"))
        suffix = f"-{build}" if build in ("conda-forge", "debian") else ""
        for image in Path(folder).glob("*.image") if capture and status == 0 else ():
            shutil.copyfile(image, images.FOLDER / f"{image.stem}{suffix}.image")
    how = {"live": "QEMU", "stand-ins": "QEMU, stand-ins"} if install is None else {}
    return [_cell(cases, names, how.get(passed, passed)) for names, passed in COLUMNS.values()]


def parsed(row: str) -> tuple[str, str, str]:
    release, python, build, *_ = *row.split(":"), "pypi", ""
    if build not in BUILDS:
        sys.exit(__doc__)
    return release, python, build


def _head(row: str) -> tuple[str, ...]:
    release, python, build = parsed(row)
    return release, python, BUILDS[build][0]


def main() -> int:
    if not shutil.which("g++"):
        sys.exit("The stand-ins for CUDA and NCCL need g++.")
    given = [word for word in sys.argv[1:] if word != "--capture"]
    order = dict.fromkeys(map(_head, (*ROWS, *given)))
    page = ROOT / "docs/support.md"
    for row in given or ROWS:
        print("torch {} on Python {} ({})".format(*_head(row)), flush=True)
        cells = run_row(*parsed(row), "--capture" in sys.argv)
        # The page is written after each row, as the whole takes hours.
        before, old, after = page.read_text().split(_MARK)
        known = (line.strip("| ").split(" | ") for line in old.splitlines()[2:])
        results = {tuple(own[:3]): own for own in (*known, [*_head(row), *cells])}
        rows = [["torch", "Python", "Build", *COLUMNS], ["---"] * (3 + len(COLUMNS))]
        rows += [results[head] for head in order if head in results]
        table = "".join(f"| {' | '.join(own)} |\n" for own in rows)
        page.write_text(_MARK.join((before, table, after)))
    print(table)
    return "fails" in table


if __name__ == "__main__":
    sys.exit(main())
