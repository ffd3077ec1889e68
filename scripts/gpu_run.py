"""Runs tests/gpu on a real GPU, with the torch that this Python has.

    python3 -m scripts.gpu_run CAPTURES [TEST_FILE...]

It needs only the standard library and pip. Where there is no network, bring the folder `wheels`,
which `make gpu-wheels` fills. Recordings, memory images and the results are left in CAPTURES.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# No test begins after the first of these, so with the set-up a run ends within eight minutes.
_SESSION_SECONDS, _TEST_SECONDS = 380, 60
# What only hardware can tell comes first.
_FIRST = "test_recorder.py", "test_nvml.py", "test_allocator.py", "test_verdicts.py"
_HAS_NCCL = (
    "import torch; assert torch.cuda.is_available() and torch.distributed.is_nccl_available()"
)


def _gpu_names() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, timeout=30).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _install_monitor(folder: Path) -> None:
    """Apart from the job's environment, which may be read-only."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    wheels = ROOT / "wheels"
    command = [
        sys.executable,
        "-m",
        "pip",
        f"--python={folder}",
        "install",
        "--quiet",
        "--retries=0",
    ]
    command += ["--no-index", f"--find-links={wheels}"] if wheels.is_dir() else []
    if subprocess.call([*command, str(ROOT), "psutil", "pytest", "pytest-timeout"]):
        sys.exit("gputop-dist could not be installed; run `make gpu-wheels`, and bring wheels/.")


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    names = _gpu_names()
    if not names:
        sys.exit("There is no GPU here: nvidia-smi lists none. `make test-nccl` needs none.")
    if subprocess.call([sys.executable, "-c", _HAS_NCCL]):
        sys.exit(f"{sys.executable} has no torch that can use NCCL; give another as PYTHON=.")
    captures = Path(sys.argv[1]).resolve()
    captures.mkdir(parents=True, exist_ok=True)
    print(f"Testing on {', '.join(names)}. Captures go to {captures}.", flush=True)
    variables = {
        "GPUTOP_DIST_TEST_PYTHON": sys.executable,
        "GPUTOP_DIST_TEST_REAL_GPU": "1",
        "GPUTOP_DIST_TEST_CAPTURE": str(captures),
    }
    every = sorted(path.name for path in (ROOT / "tests/gpu").glob("test_*.py"))
    files = sys.argv[2:] or dict.fromkeys((*_FIRST, *every))
    with tempfile.TemporaryDirectory() as folder:
        _install_monitor(Path(folder))
        command = [f"{folder}/bin/pytest", "-v", "--tb=short", "--show-capture=no"]
        command += [f"--timeout={_TEST_SECONDS}", f"--session-timeout={_SESSION_SECONDS}"]
        command += [f"--junitxml={captures}/results.xml", *(f"tests/gpu/{name}" for name in files)]
        return subprocess.call(command, cwd=ROOT, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main())
