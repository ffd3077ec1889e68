"""Reads one flight recorder dump, pickle or JSON, without trusting it."""

import contextlib
import io
import pickle
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
from msgspec import Meta, Struct

from gputop_dist.errors import UserError
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.job_files import open_regular

_LARGEST_FILE = 512 << 20
_REMEDY = "give a gputop-dist recording or PyTorch's own dumps, and leave this file out"

Count = Annotated[int, Meta(ge=0, lt=1 << 62)]


class DumpFrame(Struct):
    name: str
    filename: str
    line: Count


class Entry(Struct):
    record_id: Count
    process_group: tuple[str, str]
    collective_seq_id: Count
    profiling_name: str
    time_created_ns: Count
    pg_id: int = 0
    p2p_seq_id: Count = 0
    is_p2p: bool = False
    input_sizes: list[tuple[Count, ...]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False
    time_discovered_completed_ns: Count | None = None
    timeout_ms: Count | None = None
    frames: list[DumpFrame] = []

    @property
    def is_done(self) -> bool:
        """Finished gloo entries stay `scheduled`, and NCCL's retire a moment after completion."""
        return self.retired or self.state == "completed"


class Config(Struct):
    desc: str = ""
    ranks: str = ""


class Status(Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class Dump(Struct):
    version: str
    pg_config: dict[str, Config]
    pg_status: dict[int, Status] = {}
    entries: list[Entry] = []


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for the Python object {module[:40]}.{name[:40]}")


def read_dump(path: Path) -> Dump:
    file = open_regular(str(path))
    if file is None:
        raise UserError(f"{path} cannot be opened as a file", "check its name and permissions")
    with file:
        data = file.read() if path.stat().st_size <= _LARGEST_FILE else b""
    try:
        with _memory_limit(64 * len(data) + (256 << 20)):
            if data.lstrip().startswith(b"{"):
                return msgspec.json.decode(data, type=Dump, strict=False)
            if not data.startswith(pickle.PROTO):
                raise ValueError("it is neither a pickle nor JSON")
            return msgspec.convert(_PlainUnpickler(io.BytesIO(data)).load(), Dump, strict=False)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise UserError(
            f"{path} is damaged or not a flight recorder dump ({reason})", _REMEDY
        ) from None


@contextlib.contextmanager
def _memory_limit(extra: int) -> Iterator[None]:
    """A few bytes of pickle can ask for gigabytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = int(procfs.read("/proc/self/statm").split()[0]) * resource.getpagesize() + extra
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
