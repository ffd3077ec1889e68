"""The strings that frames hold under the name of a secret. They are read only to be masked."""

import contextlib
from collections.abc import Iterable, Iterator

from gputop_dist.model.owners import is_users
from gputop_dist.model.secrets.masking import LONGEST_TEXT
from gputop_dist.model.secrets.names import secrecy_of
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.memory.reading import BadRead

# The objects and dicts in which scripts usually keep their settings.
_HOLDERS = frozenset(("self", "args", "opt", "cfg", "conf", "config", "settings", "headers"))


def secret_variables(frames: Iterable[LiveFrame], objects: Objects) -> Iterator[tuple[str, str]]:
    """Each one's name and value."""
    for frame in frames:
        for name, address in _in_reach(frame, objects):
            with contextlib.suppress(BadRead):
                if secrecy_of(name) != "none" and (value := objects.text(address, LONGEST_TEXT)):
                    yield name, value


def _in_reach(frame: LiveFrame, objects: Objects) -> Iterator[tuple[str, int]]:
    """A library's globals and objects are too many to read, so only its locals are."""
    with contextlib.suppress(BadRead):
        yield from frame.variables.items()
        if is_users(frame.place):
            yield from frame.globals.items()
            visible = frame.globals | frame.variables
            for holder in map(visible.__getitem__, _HOLDERS.intersection(visible)):
                is_dict = "dict" in objects.type_of(holder).lineage
                yield from (objects.entries if is_dict else objects.attributes)(holder).items()
