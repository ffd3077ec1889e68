"""Opens a recording, with every sample that is whole and can be decoded."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from gputop_dist.errors import UserError
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.probes.linux.job_files import open_regular
from gputop_dist.sources.damage import BadMessage
from gputop_dist.sources.recording import records
from gputop_dist.sources.recording.format.decoder import Decoder
from gputop_dist.sources.recording.format.schema import FORMAT
from gputop_dist.sources.recording.records import Place
from gputop_dist.sources.recording.scan import Scan
from gputop_dist.sources.recording.store import SUFFIX

_REMEDY = "give a file that `gputop-dist run` or `--record` made"
_FIRST_TAIL = 4 << 20


def is_recording(path: Path) -> bool:
    file = open_regular(str(path))
    if file is None:
        return False
    with file:
        start = Scan(file.fileno()).read(0, len(records.MAGIC))
    return bool(start) and (records.MAGIC.startswith(start) or path.suffix == SUFFIX)


class Recording:
    def __init__(self, path: Path, last_seconds: float | None = None) -> None:
        """With `last_seconds`, a large file is read only from the key sample before those."""
        file = open_regular(str(path))
        if file is None:
            raise UserError(f"{path} cannot be opened as a file", "check its name and permissions")
        self.path = path
        self._file = file
        self._scan = Scan(file.fileno())
        self.about = records.About()
        self.samples: list[Place] = []
        self.is_complete = False
        """Its monitor closed it. Otherwise it just stops."""
        self.is_damaged = False
        self.lost_its_end = False
        """No key sample follows the last damage."""
        try:
            self._check_signature()
            self._index(last_seconds)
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
                decoder = Decoder()
            if decoder is not None:
                try:
                    yield index, decoder.decode(self._scan.payload(place))
                except BadMessage:
                    decoder, self.is_damaged = None, True

    def _check_signature(self) -> None:
        """One that is lost leaves the records to speak for themselves."""
        signature = self._scan.read(0, records.SIGNATURE.size)
        if len(signature) == records.SIGNATURE.size and signature.startswith(records.MAGIC):
            version = records.SIGNATURE.unpack(signature)[1]
            if not 1 <= version <= FORMAT:
                problem = f"{self.path} has format {version}, and this release reads up to {FORMAT}"
                raise UserError(problem, "upgrade gputop-dist")
        elif not records.MAGIC.startswith(signature[: len(records.MAGIC)]):
            self.is_damaged = True

    def _index(self, last_seconds: float | None) -> None:
        for place in self._scan.places() if last_seconds is None else self._end(last_seconds):
            if place is None:
                # Each sample needs all before it, back to a key.
                self.is_damaged = self.lost_its_end = True
            elif place.kind == records.ABOUT:
                self._read_about(place)
            elif place.kind == records.KEY or (
                place.kind == records.DELTA and not self.lost_its_end
            ):
                self.samples.append(place)
                self.lost_its_end = False
            self.is_complete = place is not None and place.kind == records.END
        if not self.samples and self.is_damaged:
            raise UserError(f"{self.path} is damaged, and holds no whole sample", _REMEDY)
        if not self.samples:
            raise UserError(f"{self.path} holds no whole sample", "it was cut before its first one")

    def _end(self, seconds: float) -> Iterable[Place | None]:
        """The record about the recording, and all from the last key that is `seconds` old."""
        size = _FIRST_TAIL
        while size < self._scan.size:
            places = list(self._scan.places(last_bytes=size))
            keys = [place for place in places if place and place.kind == records.KEY]
            # All that follows the last key may be lost to damage, so time is counted from that.
            if keys and keys[0].time <= keys[-1].time - seconds:
                first = next(self._scan.places(), None)
                about = first if first and first.kind == records.ABOUT else None
                return [about, *places[places.index(keys[0]) :]]
            size *= 4
        return self._scan.places()

    def _read_about(self, place: Place) -> None:
        try:
            self.about = msgspec.msgpack.decode(self._scan.payload(place), type=records.About)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            self.is_damaged = True
