"""Runs the readers against many releases of torch and Python, and writes the support table.

    python -m scripts.matrix [--capture] [TORCH:PYTHON...]

Each environment is a CUDA build of several gigabytes, kept under ~/.cache/gputop-dist-matrix.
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

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path.home() / ".cache/gputop-dist-matrix"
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
    "Verdict and stacks (gloo)": ("test_launcher[torchrun]", "live"),
    "gloo counters": ("test_gloo_groups", "live"),
    "gloo ring and call sites": ("test_gloo_ring", "live"),
    "NCCL ring and counter": ("test_nccl_ring", "layout only"),
    "nccl2 ring and counter": ("test_nccl2_ring", "layout only"),
}
_MARK = "<!-- make matrix -->\n"


def environment(release: str, python: str) -> Path:
    folder = CACHE / f"torch-{release}-py{python}"
    if not (folder / "bin/python").exists():
        subprocess.run([UV, "venv", "--quiet", f"--python={python}", folder], check=True)
    if not list(folder.glob(f"lib/*/site-packages/torch-{release}*")):
        numpy = "numpy<2" if python in ("3.9", "3.10", "3.11") else "numpy"
        install = [UV, "pip", "install", "--quiet", f"--python={folder}"]
        subprocess.run([*install, f"torch=={release}", numpy], check=True)
    return folder / "bin/python"


def run_row(release: str, python: str, capture: bool) -> list[str]:
    variables = {"GPUTOP_DIST_TEST_PYTHON": str(environment(release, python))}
    if capture:
        variables["GPUTOP_DIST_TEST_CAPTURE"] = str(ROOT / "tests/data/images")
    with tempfile.TemporaryDirectory() as folder:
        tests = ["tests/test_recorder.py", "tests/test_launchers.py::test_launcher[torchrun]"]
        command = [sys.executable, "-m", "pytest", "-q", "-rf", "--tb=short", "--timeout=90"]
        command += [f"--junitxml={folder}/results", *tests]
        subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False)
        cases = list(ElementTree.parse(f"{folder}/results").iter("testcase"))
    cells = []
    for prefix, passed in COLUMNS.values():
        names = (prefix, "test_no_wrong_entry") if prefix == "test_gloo_ring" else (prefix,)
        own = [case for case in cases if case.attrib["name"].startswith(names)]
        outcomes = {child.tag for case in own for child in case}
        failed = not own or outcomes & {"failure", "error"}
        cells.append("**fails**" if failed else "-" if "skipped" in outcomes else passed)
    return cells


def main() -> int:
    if not shutil.which("c++") or not shutil.which("nm"):
        sys.exit("The NCCL check needs c++ and nm.")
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
