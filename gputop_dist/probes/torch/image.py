"""The torch build that is loaded in a process, and where its c10d variables are."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gputop_dist.errors import if_readable
from gputop_dist.probes.architecture import ARCHITECTURE, Architecture
from gputop_dist.probes.cpython.layouts import Release
from gputop_dist.probes.gpu.interface import GpuMaker
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.libraries import Library, exporters, libraries_in, local_symbols
from gputop_dist.probes.memory.reading import ProcessMemory
from gputop_dist.probes.torch import layouts

# torch's libraries nearly always have one of these names, so those are looked into first.
_LIKELY_NAMES = b"/libtorch", b"/libc10"
_EXTENSION = re.compile(r"(?P<package>.*)/_C\.(?:cpython-3(?P<minor>\d+)(?P<free>t?)-)?")

# A process maps these once it has opened a GPU's driver.
_DEVICE_NODES: dict[bytes, GpuMaker] = {b" /dev/nvidia": "nvidia", b" /dev/kfd": "amd"}
# WSL2 has one node for all makers. Its driver maps memory anonymously (dxg_map_iospace in
# drivers/hv/dxgkrnl/dxgvmbus.c of its kernel), so only a descriptor shows that it is open.
_WSL2_NODE = "/dev/dxg"
_WSL2_LIBRARIES: dict[bytes, GpuMaker] = {b"/libcuda.so": "nvidia", b"/libhsa-runtime": "amd"}
# Libraries that run collectives of their own, by a part of their path. NCCL itself is no sign, as
# torch always loads it.
_OTHER_CARRIERS = {
    b"/torchcomms/_comms": "torchcomms",
    b"/nccl/bindings/": "nccl4py",
    b"/cupy_backends/cuda/libs/nccl.": "CuPy's NCCL",
    b"/horovod/torch/": "Horovod",
}

Symbols = Callable[[str, bytes], int | None]
"""From a library's role and the name of a local symbol, to its address."""


class TorchImage(NamedTuple):
    libraries: dict[str, Library]
    """By role: `cpu`, and in a build for GPUs `cuda` and `allocator`. There are none while the
    process's memory may not be read."""
    python: Release | None
    """The one that it was built for."""
    gpu_maker: GpuMaker | None
    """None while it has opened no GPU."""
    package: str | None = None
    """The folder of its Python files. Debian and conda keep the libraries elsewhere."""
    other_carriers: tuple[str, ...] = ()
    """The loaded libraries whose collectives leave nothing in torch."""
    architecture: Architecture = ARCHITECTURE


def read_image(memory: ProcessMemory) -> TorchImage | None:
    """None while the process has not loaded torch."""
    maps = memory.maps(is_due=True)
    extension = next(libraries_in(maps, b"/torch/_C."), None)
    likely = [library for name in _LIKELY_NAMES for library in libraries_in(maps, name)]
    if not (likely or extension):
        return None
    libraries = exporters(memory, likely, layouts.HALLMARKS)
    if "cpu" not in libraries and not (extension and memory.is_denied()):
        everything = libraries_in(maps, b" /") if extension else ()
        libraries = exporters(memory, everything, layouts.HALLMARKS)
        if "cpu" not in libraries:
            return None
    named = _EXTENSION.match(extension.path) if extension else None
    python = Release(int(named["minor"]), bool(named["free"])) if named and named["minor"] else None
    carriers = tuple(name for part, name in _OTHER_CARRIERS.items() if part in maps)
    package = named["package"] if named else None
    return TorchImage(libraries, python, _gpu_maker(memory.pid, maps), package, carriers)


def _gpu_maker(pid: int, maps: bytes) -> GpuMaker | None:
    if maker := next((maker for node, maker in _DEVICE_NODES.items() if node in maps), None):
        return maker
    maker = next((maker for name, maker in _WSL2_LIBRARIES.items() if name in maps), None)
    files = procfs.open_files(pid) if maker else ()
    return maker if any(name == _WSL2_NODE for _, name in files) else None


def torch_version(pid: int, image: TorchImage) -> str | None:
    """For people to read. Nothing is decided by it."""
    if image.package is None:
        return None
    with if_readable(), open(f"/proc/{pid}/root{image.package}/version.py", "rb") as file:
        if found := re.search(rb"__version__ = '([\w.+]+)'", file.read(4096)):
            return found[1].decode()
    return None


def local_symbol(pid: int, image: TorchImage, role: str, name: bytes) -> int | None:
    """Its address. None also if the file is stripped or out of reach."""
    library, functions = image.libraries[role], layouts.LOCAL_FUNCTIONS[role]
    if name in functions:
        return local_symbols(pid, library, functions, elf.FUNCTIONS).get(name)
    return local_symbols(pid, library, layouts.LOCAL_VARIABLES[role], elf.VARIABLES).get(name)
