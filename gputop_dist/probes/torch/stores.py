"""Where a process group's members met, which tells one job from another with no variable set."""

import contextlib

from gputop_dist.probes.memory.containers import string_at, string_size, type_name
from gputop_dist.probes.memory.reading import BadRead, Memory, words

# c10d/PrefixStore.hpp, TCPStore.hpp and FileStore.hpp. Each begins with a string: a prefix, a host
# that a port follows, or a path. What comes before it differs between releases.
_PREFIX, _TCP, _FILE = b"N4c10d11PrefixStoreE", b"N4c10d8TCPStoreE", b"N4c10d9FileStoreE"
_WORDS_SEARCHED = 16
_DEEPEST = 8


def store_address(memory: Memory, process_group: int, cow: bool) -> str | None:
    owner = process_group
    for _ in range(_DEEPEST):
        fields = words(memory, owner, _WORDS_SEARCHED)[1:]
        stores = ((at, type_name(memory, at)) for at in fields if at != owner)
        owner, kind = next((s for s in stores if s[1] in (_PREFIX, _TCP, _FILE)), (0, b""))
        if kind != _PREFIX:
            return _address(memory, owner, kind, cow) if kind else None
    return None


def _address(memory: Memory, store: int, kind: bytes, cow: bool) -> str | None:
    for at in range(store + 8, store + 8 * _WORDS_SEARCHED, 8):
        with contextlib.suppress(BadRead):
            if (text := string_at(memory, at, cow)) and text.isprintable():
                port = int.from_bytes(memory.read(at + string_size(cow), 2), "little")
                return f"{text}:{port}" if kind == _TCP else text
    return None
