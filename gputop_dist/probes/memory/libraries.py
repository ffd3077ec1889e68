"""The shared libraries that a process has loaded, and the addresses of their local symbols."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from gputop_dist.errors import if_readable
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.job_files import open_regular
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.reading import BadRead, Memory, ProcessMemory

T = TypeVar("T")
# Code is mapped privately. Devices and shared data are not.
_FIRST_MAPPING = re.compile(
    rb"([0-9a-f]+)-([0-9a-f]+) ...p 0+ (\S+) (\d+) +(/.*?)(?: \(deleted\))?"
)


class Library(NamedTuple):
    path: str
    base: int
    first_mapping: str
    identity: tuple[str, int]
    """Device and inode."""


def libraries_in(maps: bytes, part_of_path: bytes) -> Iterator[Library]:
    """From the text of /proc/PID/maps, which is too long to parse whole."""
    at, last = maps.find(part_of_path), None
    while at >= 0:
        end = maps.find(b"\n", at)
        if found := _FIRST_MAPPING.fullmatch(maps[maps.rfind(b"\n", 0, at) + 1 : end]):
            start, stop, device, inode, path = map(os.fsdecode, found.groups())
            # With 64 KiB pages, a small library's data begins in its file's first page too.
            if (identity := (device, int(inode))) != last:
                yield Library(path, int(start, 16), f"{start}-{stop}", last := identity)
        at = maps.find(part_of_path, end) if end >= 0 else -1


def program_of(pid: int, maps: bytes) -> list[Library]:
    """The process's executable. Data, a device or libraries may all be mapped below it."""
    path = procfs.link(f"/proc/{pid}/exe")
    return list(libraries_in(maps, b" %s\n" % os.fsencode(path))) if path else []


def exported_by(
    memory: ProcessMemory, maps: bytes, libraries: tuple[bytes, ...], name: bytes
) -> int | None:
    """Where the program has a copy of a library's variable, that is the one in use."""
    images = (image for library in libraries for image in libraries_in(maps, library))
    for image in (*program_of(memory.pid, maps), *images):
        with contextlib.suppress(BadRead):
            if address := elf.exported(memory, image.base, name):
                return address
    return None


def exporters(
    memory: Memory, libraries: Iterable[Library], names: Mapping[str, bytes]
) -> dict[str, Library]:
    """Return for each key the first library that exports its name."""
    found: dict[str, Library] = {}
    for library in libraries:
        with contextlib.suppress(BadRead):
            for key in names.keys() - found.keys():
                if elf.exported(memory, library.base, names[key]):
                    found[key] = library
    return found


_offsets: dict[object, dict[bytes, int]] = {}
_offsets_lock = threading.Lock()


def local_symbols(
    pid: int, library: Library, names: tuple[bytes, ...], sections: tuple[bytes, ...]
) -> dict[bytes, int]:
    """The addresses of those `names` that exist: none, if the file is stripped or out of reach."""
    key = library.identity, names
    with _offsets_lock:
        if key not in _offsets:
            found = read_file(pid, library, lambda fd: elf.local_symbols(fd, names, sections) or {})
            if found is None:  # Another rank may still reach it.
                return {}
            _offsets[key] = found
    return {name: library.base + at for name, at in _offsets[key].items()}


def read_file(pid: int, library: Library, read: Callable[[int], T]) -> T | None:
    """`read` is given a descriptor. None if the file is out of reach."""
    # map_files is the very file that was loaded, but needs privilege. The path may name a new one.
    mapped = f"/proc/{pid}/map_files/{library.first_mapping}"
    for path in (mapped, f"/proc/{pid}/root{library.path}"):
        if (file := open_regular(path)) is None:
            continue
        with if_readable(), file:
            if path == mapped or os.fstat(file.fileno()).st_ino == library.identity[1]:
                return read(file.fileno())
    return None
