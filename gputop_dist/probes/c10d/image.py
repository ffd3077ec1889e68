"""The torch build that is loaded in a process, and where its c10d variables are."""

import contextlib
import os
import re
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from gputop_dist.probes.c10d import elf, layouts
from gputop_dist.probes.c10d.memory import BadRead, Memory

_LIBRARY = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) \S+ 0+ (\S+) (\d+) +(/.*/libtorch_(cpu|cuda|hip)\.so)"
    rb"(?: \(deleted\))?$"
)
_EXTENSION = re.compile(rb"/torch/_C\.cpython-3(\d+)(t?)-")
# A load from `this`, which is in rdi or has been moved to rbx: mov eax/rax, [reg + disp32].
_MEMBER_LOAD = re.compile(rb"\x8b[\x87\x83](..\0\0)", re.DOTALL)


class Library(NamedTuple):
    path: str
    base: int
    first_mapping: str
    identity: tuple[str, int]
    """Device and inode."""


class TorchImage(NamedTuple):
    libraries: dict[str, Library]
    """By role: `cpu`, and `cuda` if there is one."""
    python_minor: int | None
    """None where code objects cannot be read, as in a free-threaded build."""
    uses_cuda: bool


def read_image(pid: int) -> TorchImage | None:
    """None while the process has not loaded torch."""
    with open(f"/proc/{pid}/maps", "rb") as file:
        maps = file.read()
    libraries: dict[str, Library] = {}
    for line in _lines_with(maps, b"/libtorch_"):
        if found := _LIBRARY.match(line):
            start, end, device, inode, path, role = map(os.fsdecode, found.groups())
            library = Library(path, int(start, 16), f"{start}-{end}", (device, int(inode)))
            libraries.setdefault("cpu" if role == "cpu" else "cuda", library)
    if "cpu" not in libraries:
        return None
    extension = _EXTENSION.search(maps)
    minor = int(extension[1]) if extension and not extension[2] else None
    return TorchImage(libraries, minor, b" /dev/nvidia" in maps or b" /dev/dxg" in maps)


def _lines_with(text: bytes, needle: bytes) -> Iterator[bytes]:
    at = text.find(needle)
    while at >= 0:
        end = text.find(b"\n", at)
        yield text[text.rfind(b"\n", 0, at) + 1 : end]
        at = text.find(needle, end) if end >= 0 else -1


def torch_version(pid: int, image: TorchImage) -> str | None:
    """For people to read. Nothing is decided by it."""
    package = os.path.dirname(os.path.dirname(image.libraries["cpu"].path))
    with contextlib.suppress(OSError), open(f"/proc/{pid}/root{package}/version.py", "rb") as file:
        if found := re.search(rb"__version__ = '([\w.+]+)'", file.read(4096)):
            return found[1].decode()
    return None


_symbols: dict[tuple[str, int], dict[bytes, int] | None] = {}
_symbols_lock = threading.Lock()


def library_symbols(pid: int, role: str, library: Library) -> dict[bytes, int] | None:
    """Addresses of the local symbols that we use. None if the file is stripped or out of reach."""
    with _symbols_lock:
        if library.identity not in _symbols:
            _symbols[library.identity] = _read_symbols(pid, role, library)
        offsets = _symbols[library.identity]
    return None if offsets is None else {name: library.base + at for name, at in offsets.items()}


def _read_symbols(pid: int, role: str, library: Library) -> dict[bytes, int] | None:
    # map_files is the very file that was loaded, but needs privilege. The path may name a new one.
    mapped = f"/proc/{pid}/map_files/{library.first_mapping}"
    for path in (mapped, f"/proc/{pid}/root{library.path}"):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if path == mapped or os.fstat(file.fileno()).st_ino == library.identity[1]:
                return elf.local_symbols(file.fileno(), layouts.LOCAL_SYMBOLS[role])
    return None


def member_offset(memory: Memory, getter: int | None) -> int | None:
    """The offset of the member that a small C++ getter loads."""
    if getter is None:
        return None
    try:
        load = _MEMBER_LOAD.search(memory.read(getter, 32))
    except BadRead:
        return None
    return struct.unpack("<I", load[1])[0] if load else None
