"""Memory images: the few bytes that the reader touched in a real process, kept as test data."""

import bisect
import lzma
import os
import re
from functools import partial
from pathlib import Path

import msgspec

from gputop_dist.probes.architecture import BY_MACHINE
from gputop_dist.probes.cpython.layouts import Release
from gputop_dist.probes.memory.libraries import Library
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory
from gputop_dist.probes.torch.allocator import AllocatorReader
from gputop_dist.probes.torch.image import TorchImage, local_symbol, read_image
from gputop_dist.probes.torch.layouts import LOCAL_FUNCTIONS, LOCAL_VARIABLES
from gputop_dist.probes.torch.reader import C10dReader
from gputop_dist.sources.local.rank import NAMING

FOLDER = Path(__file__).parent.parent / "data/images"


class Reader(C10dReader):
    def read(self):
        return super().read(NAMING)


class Image(msgspec.Struct):
    bases: dict[str, int]
    python_minor: int
    symbols: dict[str, dict[bytes, int]]
    pieces: list[tuple[int, bytearray]]
    """Addresses and their bytes, in order."""
    entries: list[dict]
    """What torch's own dump said."""
    stats: list[int] = []
    """What `torch.cuda.memory_stats()` said."""
    is_free_threaded: bool = False
    machine: str = "x86_64"

    def __post_init__(self):
        self.pieces.sort()

    def read(self, address, size):
        if size == 0:
            return b""
        at = bisect.bisect_right(self.pieces, address, key=lambda piece: piece[0]) - 1
        start, data = self.pieces[max(0, at)]
        if not 0 <= address - start <= len(data) - size or size < 0:
            raise BadRead("not in the image")
        return bytes(data[address - start : address - start + size])

    @property
    def torch(self):
        libraries = {role: Library(role, base, "", ("", 0)) for role, base in self.bases.items()}
        python = Release(self.python_minor, self.is_free_threaded)
        return TorchImage(libraries, python, None, architecture=BY_MACHINE[self.machine])

    def reader(self):
        return Reader(self, self.torch, self.symbol)

    def allocator(self):
        return AllocatorReader(self, self.torch)

    def symbol(self, role, name):
        return self.symbols.get(role, {}).get(name)


def load(path):
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=Image)


class _Noting(ProcessMemory):
    def __init__(self, pid):
        super().__init__(pid)
        self.seen = {}

    def read(self, address, size):
        data = super().read(address, size)
        self.seen.update(enumerate(_without_prefix(data), address))
        return data


def _without_prefix(data):
    """Blanks out where the environment and the job were, keeping the length."""
    prefix = re.match(rb"/[ -~]*?(?=/lib/python3|/recorder\.py|/nccl_faults\.py)", data)
    return b"/" * prefix.end() + data[prefix.end() :] if prefix else data


def _without_home(data):
    """A read also takes in padding and neighbours, which hold scraps of older strings."""
    home = re.escape(bytes(Path.home()).lstrip(b"/"))
    return bytearray(re.sub(home + rb"/[\w.-][\w./-]*?(?=//|/lib/|[^\w./-]|$)", _blank, data))


def _blank(match):
    return b"/" * len(match[0])


def whole_history(reader):
    """The first look is shallow."""
    reader.read()
    return reader.read().history


def capture(pid, entries, folder, name, stats=()):
    memory, torch = _Noting(pid), read_image(ProcessMemory(pid))
    symbols = {
        role: {
            name: address
            for name in (*LOCAL_VARIABLES[role], *LOCAL_FUNCTIONS[role])
            if (address := local_symbol(pid, torch, role, name))
        }
        for role in LOCAL_VARIABLES.keys() & torch.libraries
    }
    bases = {role: library.base for role, library in torch.libraries.items()}
    if stats:
        AllocatorReader(memory, torch).read()
    whole_history(Reader(memory, torch, partial(local_symbol, pid, torch)))
    pieces = []
    for address, byte in sorted(memory.seen.items()):
        if not pieces or pieces[-1][0] + len(pieces[-1][1]) != address:
            pieces.append((address, bytearray()))
        pieces[-1][1].append(byte)
    pieces = [(address, _without_home(data)) for address, data in pieces]
    (minor, is_free_threaded), machine = torch.python, os.uname().machine
    image = Image(bases, minor, symbols, pieces, entries, list(stats), is_free_threaded, machine)
    path = (
        folder / f"{name}-python{torch.python}{'' if machine == 'x86_64' else f'-{machine}'}.image"
    )
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(image)))
