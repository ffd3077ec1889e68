"""A rank's versions, and its environment as it is now. /proc has only that of its start."""

import contextlib
import os
import re
import struct

from gputop_dist.interpret import settings
from gputop_dist.model.settings import Settings
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.libraries import executable_in, libraries_in
from gputop_dist.probes.memory.reading import BadRead, Memory, c_string, word
from gputop_dist.probes.torch.image import TorchImage, torch_version

_MOST_VARIABLES = 8192
_LONGEST_VARIABLE = 256
_NAME_STARTS = tuple(prefix.encode() for prefix in settings.PREFIXES)
_DRIVER = re.compile(rb"/libcuda\.so\.(\d+\.\d+(?:\.\d+)?)$", re.MULTILINE)
# ncclGetVersion stores a constant through its argument: mov dword [rdi], imm32.
_STORED_VERSION = re.compile(rb"\xc7\x07(...\0)", re.DOTALL)


class SettingsReader:
    def __init__(self, pid: int, memory: Memory, image: TorchImage) -> None:
        maps = procfs.maps(pid)
        self._memory = memory
        self._environ = _symbol(memory, maps, (b"/libc.so", b"/libc-", b"/ld-musl"), b"environ")
        versions = {
            settings.TORCH: torch_version(pid, image),
            settings.NCCL: _nccl_version(memory, maps),
            settings.PYTHON: _python_version(memory, maps, image),
            settings.DRIVER: found[1].decode() if (found := _DRIVER.search(maps)) else None,
        }
        self._versions = tuple((name, value) for name, value in versions.items() if value)
        self._pointers = b""
        self._settings: Settings = ()

    def read(self) -> Settings:
        """Nothing, or what was read before, if it cannot be read."""
        with contextlib.suppress(BadRead):
            table = word(self._memory, self._environ or 0)
            if self._pointers and self._memory.read(table, len(self._pointers)) == self._pointers:
                return self._settings
            pointers = self._table(table)
            self._settings = (*self._versions, *sorted(self._variables(pointers)))
            self._pointers = pointers
        return self._settings

    def _table(self, address: int) -> bytes:
        """With the null that ends it."""
        found = b""
        while len(found) < 8 * _MOST_VARIABLES:
            at = address + len(found)
            found += self._memory.read(at, 4096 - at % 4096)
            pointers = memoryview(found).cast("Q").tolist()
            if 0 in pointers:
                return found[: 8 * pointers.index(0) + 8]
        raise BadRead("an environment without an end")

    def _variables(self, pointers: bytes) -> list[tuple[str, str]]:
        texts = (
            c_string(self._memory, pointer, _LONGEST_VARIABLE)
            for (pointer,) in struct.iter_unpack("<Q", pointers[:-8])
        )
        pairs = (
            os.fsdecode(text).partition("=") for text in texts if text.startswith(_NAME_STARTS)
        )
        return [(name, value) for name, _, value in pairs if settings.is_kept(name)]


def _symbol(memory: Memory, maps: bytes, libraries: tuple[bytes, ...], name: bytes) -> int | None:
    """Where the program has a copy of a library's variable, that is the one in use."""
    images = (image for library in libraries for image in libraries_in(maps, library))
    for image in (*executable_in(maps), *images):
        with contextlib.suppress(BadRead):
            if address := elf.exported(memory, image.base, name):
                return address
    return None


def _nccl_version(memory: Memory, maps: bytes) -> str | None:
    function = _symbol(memory, maps, (b"/libnccl.so",), b"ncclGetVersion")
    with contextlib.suppress(BadRead):
        if stored := _STORED_VERSION.search(memory.read(function or 0, 32)):
            code = int.from_bytes(stored[1], "little")
            return f"{code // 10000}.{code // 100 % 100}.{code % 100}"
    return None


def _python_version(memory: Memory, maps: bytes, image: TorchImage) -> str | None:
    with contextlib.suppress(BadRead):
        version = word(memory, _symbol(memory, maps, (b"/libpython3",), b"Py_Version") or 0)
        return f"3.{version >> 16 & 0xFF}.{version >> 8 & 0xFF}"
    return f"3.{image.python_minor}" if image.python_minor else None
