"""Runs this checkout's benchmark of many nodes and the first release's own, in turns."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.bench.against import ROOT, export

FIRST_RELEASE = "2634db2"
_TURNS = 3
_STAGES = "moving", "stall begins", "hung"

# Both trees have these two functions. The input is read a sample at a time, and by another process
# than made it, so that the memory is the monitor's own. The first release timed by the wall clock,
# which also counts what else the machine does.
_GENERATE = """
import gc, pickle, sys
from scripts.bench.generated import streams
gc.disable()
with open(sys.argv[2], "wb") as file:
    for sample in streams(int(sys.argv[1])):
        pickle.dump(sample, file)
"""
_WATCH = """
import pickle, sys, time, types
from scripts.bench import generated
generated.time = types.SimpleNamespace(**vars(time) | {"perf_counter": time.process_time})
with open(sys.argv[2], "rb") as file:
    generated.at_scale(int(sys.argv[1]), iter(lambda: file.peek(1) and pickle.load(file), b""))
"""


def _run(script: str, tree: Path, size: int, samples: Path) -> str:
    command = [sys.executable, "-c", script, str(size), samples]
    variables = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.check_output(command, cwd=tree, env=variables, text=True)


def _seconds(report: str, stage: str) -> float:
    (times,) = re.findall(rf"{stage}: decoding (\S+) s, verdict (\S+) s", report)
    return sum(map(float, times))


def _megabytes(report: str) -> int:
    return int(re.findall(r"(\d+) MB", report)[0])


def _fastest(reports: list[str]) -> str:
    return min(reports, key=lambda report: sum(_seconds(report, stage) for stage in _STAGES))


def measure(size: int, beside_first_release: bool) -> None:
    """Of each tree's turns the fastest counts, as other programs only ever add time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples = {ROOT: folder / "ours"}
        if beside_first_release:
            export(FIRST_RELEASE, folder, "scripts", "tests/__init__.py", "tests/support")
            samples[folder] = folder / "theirs"
        for tree, path in samples.items():
            _run(_GENERATE, tree, size, path)
        turns = [
            {tree: _run(_WATCH, tree, size, path) for tree, path in samples.items()}
            for _ in range(_TURNS)
        ]
    ours = _fastest([turn[ROOT] for turn in turns])
    print(ours, end="", flush=True)
    if beside_first_release:
        theirs = _fastest([turn[folder] for turn in turns])
        for stage in _STAGES:
            own, first = _seconds(ours, stage), _seconds(theirs, stage)
            print(f"  {stage}: {own:.2f} s, {own / first:.2f} of the first release's {first:.2f} s")
        print(f"  {_megabytes(ours)} MB, against its {_megabytes(theirs)} MB", flush=True)
