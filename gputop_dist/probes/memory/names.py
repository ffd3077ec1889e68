"""The names of native functions, as people write them."""

import contextlib
import ctypes
import re
import threading
from collections.abc import Collection
from functools import cache

from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.libraries import Library, read_file

_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")

_names: dict[tuple[object, int], str] = {}
_lock = threading.Lock()


def function_names(pid: int, library: Library, starts: Collection[int]) -> dict[int, str]:
    """Nothing for one that the file does not name. All ranks share what has been found."""
    with _lock:
        if new := {start for start in starts if (library.identity, start) not in _names}:
            found = read_file(pid, library, lambda fd: elf.function_names(fd, new) or {})
            if found is not None:  # Or else another rank may still reach the file.
                _names.update({(library.identity, at): _plain(found.get(at, b"")) for at in new})
        return {start: _names.get((library.identity, start), "") for start in starts}


def _plain(symbol: bytes) -> str:
    """Without its arguments, template arguments and return type."""
    name = _demangled(re.split(rb"[@.]", symbol)[0]).replace("(anonymous namespace)::", "")
    count = 1
    while count:
        name, count = _INNERMOST_BRACKETS.subn("", name)
    return max(name.split() or [""], key=lambda part: ("::" in part, len(part)))


@cache
def _cxx() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        library = ctypes.CDLL("libstdc++.so.6")
        library.__cxa_demangle.restype = ctypes.c_void_p
        return library
    return None


def _demangled(symbol: bytes) -> str:
    library = _cxx() if symbol.startswith(b"_Z") else None
    if library and (text := library.__cxa_demangle(symbol, None, None, None)):
        symbol = ctypes.string_at(text)
        library.free(ctypes.c_void_p(text))
    return symbol.decode(errors="replace")
