"""The reader's modules and libraries in one archive, which any Python 3.10 or later can run."""

import importlib.util
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gputop_dist.errors import if_readable
from gputop_dist.probes.cpython import pyspy

_PACKAGE = Path(__file__).parents[3]
_OWN = (
    *("__init__.py", "_permit.py", "errors.py", "model", "interpret", "probes"),
    *("sources/__init__.py", "sources/sharing.py", "sources/source.py", "sources/lanes.py"),
    *("sources/local", "sources/wire/__init__.py", "sources/wire/encoder.py"),
    *(f"sources/logs/{name}.py" for name in ("__init__", "endings", "lines", "tracebacks")),
    *("sources/wire/tables.py", "sources/remote/__init__.py"),
    *("sources/remote/agent.py", "sources/remote/protocol.py"),
    *("sources/remote/brief.py", "sources/remote/sampler.py"),
)
_LIBRARIES = "elftools", "pynvml"
# It follows the text of syscalls.py. The archive has no name, so it is gone however we end.
_START = """
_archive = memory_file()
_archive.write(take())
_archive.flush()
signal.alarm(0)
sys.path.insert(0, f"/proc/{os.getpid()}/fd/{_archive.fileno()}")
from gputop_dist.probes.linux import own_limits
from gputop_dist.sources.remote.agent import serve
own_limits.prepare(starts_a_job=False)
serve()
"""


@cache
def parcel() -> bytes:
    """As the script's `take` reads it: the code that unpacks, and then the archive."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in _contents():
            archive.writestr(name, path.read_bytes())
    start = (_PACKAGE / "probes/linux/syscalls.py").read_bytes() + _START.encode()
    return b"".join(b"%d\n%s" % (len(part), part) for part in (start, packed.getvalue()))


@cache
def py_spy_for(machine: str) -> bytes | None:
    program = pyspy.executable()
    with if_readable():
        if program and machine == os.uname().machine:
            return zlib.compress(Path(program).read_bytes(), 1)
    return None


def _contents() -> Iterator[tuple[str, Path]]:
    for part in _OWN:
        yield from _files(_PACKAGE / part, _PACKAGE.parent)
    yield from _files(Path(__file__).with_name("msgspec"), Path(__file__).parent)
    for name in _LIBRARIES:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        yield from _files(path, path.parent)
    # So that the archive can be run, as no file inside it can.
    yield "__main__.py", _PACKAGE / "probes/gpu/nvml_child.py"


def _files(path: Path, root: Path) -> Iterator[tuple[str, Path]]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return ((str(p.relative_to(root)), p) for p in found if p.suffix in (".py", ".txt"))
