"""Installs a release of torch in each of the ways that people do, and returns its Python."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.environments import CACHE

UV = str(Path(sys.executable).with_name("uv"))
_FOLDER = CACHE / "matrix"
_DEBIAN_SUITE = "trixie"
# Debian builds torch without libuv. These two calls of torchrun's do not heed USE_LIBUV=0.
_STORE_ARGUMENTS = {
    "elastic/rendezvous/static_tcp_rendezvous.py": "multi_tenant=True,",
    "rendezvous.py": "is_master=False,",
}
# The job sees Debian's /usr in place of this host's, as it would in a container.
_IN_DEBIAN = """#!/bin/sh
export USE_LIBUV=0
exec unshare --mount sh -c '
    mount --bind {root}/etc/alternatives /etc/alternatives &&
    mount --bind {root}/etc/ld.so.cache /etc/ld.so.cache &&
    mount --bind {root}/usr /usr && exec /usr/bin/python3 "$@"' - "$@"
"""


def from_pypi(release: str, python: str, is_uvs_python: bool = False) -> Path:
    folder = _FOLDER / f"torch-{release}-{'uv' if is_uvs_python else 'py'}{python}"
    if not (folder / "bin/python").exists():
        whose = "--managed-python" if is_uvs_python else "--python-preference=system"
        subprocess.run([UV, "venv", "--quiet", whose, f"--python={python}", folder], check=True)
    if not list(folder.glob(f"lib/*/site-packages/torch-{release}*")):
        numpy = "numpy<2" if python in ("3.9", "3.10", "3.11") else "numpy"
        install = [UV, "pip", "install", "--quiet", "--compile-bytecode", f"--python={folder}"]
        subprocess.run([*install, f"torch=={release}", numpy], check=True)
    return folder / "bin/python"


def on_uvs_python(release: str, python: str) -> Path:
    return from_pypi(release, python, is_uvs_python=True)


def from_conda_forge(release: str, python: str) -> Path:
    folder = _FOLDER / f"conda-forge-{release}-py{python}"
    if not (folder / "bin/torchrun").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
        packages = [f"pytorch-cpu={release}", f"python={python}", "numpy"]
        subprocess.run([*create, f"--prefix={folder}", *packages], check=True)
    return folder / "bin/python"


def from_debian(release: str, python: str) -> Path:
    """It needs root and mmdebstrap. The suite decides both releases, so they are only checked."""
    root = _FOLDER / f"debian-{_DEBIAN_SUITE}"
    if not (root / "python").exists():
        shutil.rmtree(root, ignore_errors=True)
        root.parent.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--variant=essential", "--include=python3-torch"]
        subprocess.run(["mmdebstrap", *options, _DEBIAN_SUITE, root], check=True)
        for name, argument in _STORE_ARGUMENTS.items():
            file = root / "usr/lib/python3/dist-packages/torch/distributed" / name
            file.write_text(file.read_text().replace(argument, f"{argument} use_libuv=False,"))
        (root / "python").write_text(_IN_DEBIAN.format(root=root))
        (root / "python").chmod(0o755)
    wanted = f"usr/lib/*/libtorch_cpu.so.{release}", f"usr/bin/python{python}"
    if not all(list(root.glob(pattern)) for pattern in wanted):
        sys.exit(f"Debian {_DEBIAN_SUITE} does not have torch {release} on Python {python}.")
    return root / "python"
