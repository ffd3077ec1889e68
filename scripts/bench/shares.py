"""The profile's shares after 30 s, against the job's own timers, and its cost under a framework."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scripts.bench.local import cost
from tests.support.jobs import PYTHON, Workplace, torchrun
from tests.support.tool import TOOL, within

_SECONDS = 30
# A recording starts its tables anew every 300 samples.
_RECORDING_SECONDS = 305


@contextlib.contextmanager
def workplace() -> Iterator[Workplace]:
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Workplace(Path(name))) as work:
        yield work


def timed_shares(path: Path, start: float, end: float) -> dict[str, float]:
    seconds: Counter[str] = Counter()
    for part, began, ended in map(str.split, path.read_text().splitlines()[:-1]):
        seconds[part] += max(0.0, min(end, float(ended)) - max(start, float(began)))
    return {part: spent / (end - start) for part, spent in seconds.items()}


def against_timers(kind: str, ranks: int) -> None:
    with workplace() as work:
        job = work.start(torchrun(ranks, Path(__file__).with_name("timed_job.py"), kind))
        while not all((work.folder / f"timers{rank}").exists() for rank in range(ranks)):
            time.sleep(0.1)
        monitor = work.start([TOOL, "attach", job.pid, "--json"], stdout=subprocess.PIPE)
        *_, report = within(map(json.loads, monitor.stdout), _SECONDS)
        errors = []
        for rank in report["ranks"]:
            path, end = work.folder / f"timers{rank['rank']}", report["time"]
            for part, share in timed_shares(path, end - _SECONDS, end).items():
                errors.append((100 * (rank["time_shares"][part] - share), part))
    worst, part = max(errors, key=lambda error: abs(error[0]))
    mean = sum(abs(error) for error, _ in errors) / len(errors)
    print(
        f"Shares, {ranks} ranks of a job that {kind}: off by {mean:.1f} points on average, and at "
        f"most {worst:+.1f} ({part}); {report['ranks'][0]['profile']['samples']} samples a rank",
        flush=True,
    )


def under_trainer(ranks: int = 8) -> None:
    with workplace() as work:
        job, recording = work.start([PYTHON, "frameworks.py", "trainer", ranks]), work.folder / "r"
        work.hear()
        command = [TOOL, "attach", job.pid, "--json", "--record", recording]
        monitor, began = work.start(command, stdout=subprocess.DEVNULL), time.monotonic()
        used = cost(monitor)
        time.sleep(began + _RECORDING_SECONDS - time.monotonic())
        hourly = recording.stat().st_size * 3600 / _RECORDING_SECONDS
    print(f"Trainer, {ranks} ranks: {used}; recording {hourly / 1e6:.1f} MB an hour")


def main() -> None:
    for kind in ("sleeps", "computes"):
        for ranks in (2, 8):
            against_timers(kind, ranks)
    under_trainer()


if __name__ == "__main__":
    main()
