"""Headless CPU of this checkout and of another commit, both at once on one job."""

import compileall
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.bench.local import Job, cost, running

ROOT = Path(__file__).parents[2]
_ROUNDS = 5


def export(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "gputop_dist"], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)


def compare(job: Job, state: str, sources: dict[str, Path]) -> None:
    shares: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(_ROUNDS):
        first, second = (job.headless(source=source) for source in sources.values())
        with first as one, second as other, ThreadPoolExecutor() as pool:
            for name, found in zip(sources, pool.map(cost, (one, other)), strict=True):
                shares[name].append(found.cpu_share)
    for name, found in shares.items():
        rounds = " ".join(f"{share:.2%}" for share in found)
        print(f"{state}, {name}: {statistics.fmean(found):.2%} of a core ({rounds})", flush=True)


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as folder, running() as job:
        export(commit, Path(folder))
        sources = {commit: Path(folder), "this checkout": ROOT}
        for source in sources.values():
            compileall.compile_dir(source / "gputop_dist", quiet=1)
        compare(job, "Moving", sources)
        job.hang()
        compare(job, "Hung", sources)


if __name__ == "__main__":
    main(sys.argv[1])
