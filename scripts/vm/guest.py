"""Runs a command in the guest, on a copy of this checkout."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scripts.vm import parts

EXCHANGE = "/exchange"
"""Where the guest sees the folder that it shares with the host."""
# QEMU's own way to sign pointers is many times faster to emulate, and sets the same bits.
_MACHINE = "-machine virt -cpu max,pauth-impdef=on,sve=off -smp 2 -m 8G -no-reboot -nic none"
_CONSOLE = "-display none -monitor none -serial stdio"
_ROOT = "root=root rootfstype=9p rootflags=trans=virtio,msize=512000,cache=loose ro"


def run_tests(
    arguments: Sequence[str], exchange: Path, yama_scope: int = 0, torch: str = parts.TORCHES[0]
) -> int:
    command = ["env", f"GPUTOP_DIST_TEST_CAPTURE={EXCHANGE}", "GPUTOP_DIST_TEST_PATIENCE=900"]
    command += ["python", "-m", "pytest", "-p", "no:cacheprovider", "--color=no", "--timeout=1800"]
    return run(
        [*command, f"--junitxml={EXCHANGE}/results.xml", *arguments], exchange, yama_scope, torch
    )


def run(command: Sequence[str], exchange: Path, yama_scope: int, torch: str) -> int:
    """Return the command's exit status. The guest has no network but its loopback."""
    kernel, root, cache = parts.kernel(), parts.root_folder(), parts.FOLDER / "cache"
    for_init = f"yama={yama_scope} packages={parts.packages(torch)}"
    for folder in (exchange, cache):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
    for name in ("source", "cache", "exchange"):
        (root / name).mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("init"), root)
    (exchange / "command").write_text(shlex.join(command))
    status = exchange / "status"
    status.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as source:
        _copy_checkout(Path(source))
        qemu = ["qemu-system-aarch64", *_MACHINE.split(), *_CONSOLE.split(), "-kernel", kernel]
        qemu += ["-append", f"{_ROOT} init=/init panic=-1 loglevel=0 {for_init}"]
        shared = {"root": root, "source": source, "cache": cache, "exchange": exchange.resolve()}
        for tag, folder in shared.items():
            qemu += ["-fsdev", f"local,id={tag},path={folder},security_model=none"]
            qemu += ["-device", f"virtio-9p-device,fsdev={tag},mount_tag={tag}"]
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True)
    return int(status.read_text()) if status.exists() else 1


def _copy_checkout(copy: Path) -> None:
    for name in ("gputop_dist", "scripts", "tests"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(parts.ROOT / name, copy / name, ignore=skipped)
    shutil.copy(parts.ROOT / "pyproject.toml", copy)
    parts.compile_for_guest(copy, "/source", [copy])
    os.chmod(copy, 0o755)
