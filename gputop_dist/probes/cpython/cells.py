"""The names and the source of a notebook's cells, which IPython keeps in memory alone."""

import contextlib
import re
from functools import lru_cache, partial
from typing import NamedTuple

from gputop_dist.model.secrets.masking import LONGEST_TEXT
from gputop_dist.probes.cpython.runtime import find_runtime
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory
from gputop_dist.probes.training.values import Values

# IPython/core/compilerop.py, and ipykernel/compiler.py
_CELL = re.compile(r"^<ipython-input-|/ipykernel_\d+/\d+\.py$|/ipython-input-\d+\.py$")


@lru_cache(maxsize=4096)
def is_cell(file: str) -> bool:
    return _CELL.search(file) is not None


class Cell(NamedTuple):
    name: str
    """As the notebook shows it, like `In[2]`."""
    lines: list[bytes]


def read_cell(file: str, memory: ProcessMemory) -> Cell:
    """Raises BadRead."""
    runtime = find_runtime(memory)
    if runtime is None:
        return Cell(file, [])
    objects, values = runtime.objects, Values(runtime.objects)
    # Any frame whose module has imported `sys` leads to all modules.
    frames = (frame for thread in runtime.threads() for frame in reversed(runtime.frames(thread)))
    system = next(filter(None, (frame.globals.get("sys") for frame in frames)), 0)
    modules = objects.entries(values.at(system, "modules"))

    def about_the_file(holder: int, path: str) -> int:
        return objects.entries(values.at(holder, path)).get(file, 0)

    entry = objects.items(about_the_file(modules.get("linecache", 0), "cache"))
    lines = objects.items(entry[2]) if len(entry) > 2 else ()
    texts = [(objects.text(line, LONGEST_TEXT) or "").encode(errors="replace") for line in lines]
    number = None
    with contextlib.suppress(BadRead):
        # A bound method keeps its object after its function.
        shell = objects.field(values.at(modules.get("__main__", 0), "get_ipython"), 24)
        number = values.number(partial(about_the_file, shell, "compile._filename_map"))
    return Cell(file if number is None else f"In[{number}]", texts)
