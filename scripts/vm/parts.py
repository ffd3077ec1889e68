"""Builds the guest's kernel and its root folder, once, from Debian's packages and PyPI's wheels."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.builds import UV
from tests.support.environments import CACHE

ROOT = Path(__file__).resolve().parents[2]
FOLDER = CACHE / "aarch64"
PYTHON = "3.13"
TORCHES = "2.14.1", "2.16.0"
"""The last with ProcessGroupNCCL as its default, and one with nccl2."""
# Debian 13 signs return addresses, as Ubuntu does on Grace. Debian 12 does not.
_SUITE = "trixie"
_PACKAGES = (
    "base-files,base-passwd,bash,coreutils,dash,g++,grep,iproute2,mount,procps,python3,"
    "python3-venv,sed,util-linux"
)
_NEEDS = "qemu-system-arm mmdebstrap linux-source gcc-aarch64-linux-gnu flex bison bc"


def kernel() -> Path:
    image = FOLDER / "Image"
    if image.exists():
        return image
    source = max(Path("/usr/src").glob("linux-source-*.tar.xz"), default=None)
    if source is None or not all(map(shutil.which, ("aarch64-linux-gnu-gcc", "flex", "bison"))):
        sys.exit(f"The guest's kernel cannot be built. Run `apt-get install {_NEEDS}`.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as tree:
        subprocess.run(["tar", "-xf", source, "--strip-components=1", "-C", tree], check=True)
        make = ["make", "-s", f"-j{os.cpu_count()}", "-C", tree, "ARCH=arm64"]
        make += ["CROSS_COMPILE=aarch64-linux-gnu-"]
        wanted = Path(__file__).with_name("kernel.config")
        subprocess.run([*make, f"KCONFIG_ALLCONFIG={wanted}", "allnoconfig"], check=True)
        lines = {line for line in wanted.read_text().splitlines() if not line.startswith("#")}
        if missing := lines.difference(Path(tree, ".config").read_text().splitlines()):
            sys.exit(f"This kernel's source does not take {', '.join(sorted(missing))}.")
        subprocess.run([*make, "Image"], check=True)
        shutil.move(f"{tree}/arch/arm64/boot/Image", image)
    return image


def root_folder() -> Path:
    root = FOLDER / "root"
    if (root / "ready").exists():
        return root
    if not all(map(shutil.which, ("mmdebstrap", "qemu-system-aarch64"))):
        sys.exit(f"The guest cannot be set up. Run `apt-get install {_NEEDS}`.")
    shutil.rmtree(root, ignore_errors=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The packages are only unpacked, so nothing for aarch64 has to run on this host.
    options = ["--quiet", "--variant=extract", "--architectures=arm64", f"--include={_PACKAGES}"]
    subprocess.run(["mmdebstrap", *options, _SUITE, root], check=True)
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n::1 localhost\n")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n")
    compile_for_guest(root, "/", [root / f"usr/lib/python{PYTHON}"])
    (root / "ready").touch()
    return root


def compile_for_guest(here: Path, there: str, folders: list[Path]) -> None:
    """The guest would take minutes to compile what it imports. Some files are not meant to."""
    command = [UV, "run", "--no-project", f"--python={PYTHON}", "python", "-m", "compileall"]
    subprocess.run([*command, "-qq", "-j0", "-s", here, "-p", there, *folders], check=False)


def packages(torch: str) -> str:
    """Install that torch and our own needs, and return the folder that the guest has them in."""
    root, there = root_folder(), f"/opt/torch-{torch}/lib/python{PYTHON}/site-packages"
    target = root / there.lstrip("/")
    if (target / "ready").exists():
        return there
    command = [UV, "pip", "install", "--quiet", f"--python={PYTHON}", f"--target={target}"]
    command += ["--python-platform=aarch64-manylinux_2_28", "--only-binary=:all:"]
    command += ["--no-binary=clustershell", "-r", str(ROOT / "pyproject.toml"), f"torch=={torch}"]
    subprocess.run([*command, "numpy", "psutil", "pytest", "pytest-timeout"], check=True)
    compile_for_guest(root, "/", [target])
    (target / "ready").touch()
    return there
