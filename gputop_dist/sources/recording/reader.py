"""Opens a recording, up to its last whole sample."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gputop_dist.errors import UserError
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.probes.linux.job_files import open_regular
from gputop_dist.sources.recording import records
from gputop_dist.sources.recording.records import Place
from gputop_dist.sources.wire.decoder import BadMessage, Decoder
from gputop_dist.sources.wire.schema import FORMAT
from gputop_dist.sources.wire.tables import Pool

_REMEDY = "give a file that `gputop-dist run` or `--record` made"


def is_recording(path: Path) -> bool:
    file = open_regular(str(path))
    if file is None:
        return False
    with file:
        start = file.read(len(records.MAGIC))
    return bool(start) and records.MAGIC.startswith(start)


class Recording:
    def __init__(self, path: Path) -> None:
        file = open_regular(str(path))
        if file is None:
            raise UserError(f"{path} cannot be opened as a file", "check its name and permissions")
        self.path = path
        self._file = file
        self.about = records.About()
        self.samples: list[Place] = []
        self.is_complete = False
        """Its monitor closed it. Otherwise it just stops."""
        self.is_damaged = False
        try:
            self._check_signature()
            self._index()
        except UserError:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def snapshots(self, start: int = 0) -> Iterator[tuple[int, Snapshot]]:
        """With their indices, from the last key sample at or before index `start`."""
        while start > 0 and self.samples[start].kind != records.KEY:
            start -= 1
        decoder: Decoder | None = None
        for index in range(start, len(self.samples)):
            place = self.samples[index]
            if place.kind == records.KEY:
                decoder = Decoder(Pool())
            if decoder is not None:
                try:
                    yield index, decoder.decode(self._payload(place) or b"")
                except BadMessage:
                    decoder, self.is_damaged = None, True

    def _payload(self, place: Place) -> bytes | None:
        size = records.HEAD.size + place.length
        return records.payload_of(os.pread(self._file.fileno(), size, place.offset))

    def _check_signature(self) -> None:
        signature = self._file.read(records.SIGNATURE.size)
        if not records.MAGIC.startswith(signature[: len(records.MAGIC)]):
            raise UserError(f"{self.path} is not a gputop-dist recording", _REMEDY)
        if len(signature) == records.SIGNATURE.size:
            version = records.SIGNATURE.unpack(signature)[1]
            if not 1 <= version <= FORMAT:
                problem = f"{self.path} has format {version}, and this release reads up to {FORMAT}"
                raise UserError(problem, "upgrade gputop-dist")

    def _index(self) -> None:
        for place in self._places():
            if place.kind == records.ABOUT:
                try:
                    self.about = msgspec.msgpack.decode(
                        self._payload(place) or b"", type=records.About
                    )
                except (msgspec.DecodeError, UnicodeDecodeError):
                    self.is_damaged = True
            elif place.kind in (records.KEY, records.DELTA):
                self.samples.append(place)
            self.is_complete = place.kind == records.END
        # A power cut can leave a last record of the right length and the wrong bytes.
        while self.samples and self._payload(self.samples[-1]) is None:
            self.samples.pop()
        if not self.samples:
            raise UserError(f"{self.path} holds no whole sample", "it was cut before its first one")

    def _places(self) -> Iterator[Place]:
        fd, offset = self._file.fileno(), records.SIGNATURE.size
        size = os.fstat(fd).st_size
        while offset + records.HEAD.size <= size:
            length, _, kind, time = records.HEAD.unpack(os.pread(fd, records.HEAD.size, offset))
            if length > records.LARGEST_PAYLOAD and not self.samples:
                problem = f"{self.path} is damaged: it claims a record of {length:,} bytes"
                raise UserError(problem, _REMEDY)
            if length > records.LARGEST_PAYLOAD or not (kind.isupper() and math.isfinite(time)):
                self.is_damaged = kind != b"\0"
                return
            if offset + records.HEAD.size + length > size:
                return
            yield Place(offset, length, kind, time)
            offset += records.HEAD.size + length
