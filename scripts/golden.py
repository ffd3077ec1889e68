"""Keeps the golden files in tests/data/golden.

    python -m scripts.golden RECORDING...   adds these, without their host's name and paths
    python -m scripts.golden                rewrites every recording's verdicts

A golden verdict changes only in a commit that says why the old one was wrong.
"""

import contextlib
import re
import sys
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gputop_dist.sources.recording import records
from gputop_dist.sources.recording.reader import Recording
from gputop_dist.sources.wire.encoder import Detail, Encoder
from gputop_dist.sources.wire.schema import FORMAT
from tests.support.golden import FOLDER, verdict_changes

# Whose code a file is can still be told from what is left.
_PLACES = (
    (re.compile(r"/\S*/lib/(python3[^/]*/)"), r"/env/lib/\1"),
    (re.compile(r"/\S*/lib/(libpython)"), r"/env/lib/\1"),
    (re.compile(r"/\S*/bin/"), "/env/bin/"),
    (re.compile(r"/\S*/pytest-of-\S*/"), "/job/"),
)


def _anonymous(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, str):
        for pattern, place in _PLACES:
            value = pattern.sub(place, value)
        return names.get(value, value)
    if isinstance(value, tuple):
        return tuple(_anonymous(item, names) for item in value)
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value).items()
        return type(value)(**{name: _anonymous(field, names) for name, field in fields})
    return value


def add(path: Path) -> None:
    with contextlib.closing(Recording(path)) as recording:
        about, encoder = recording.about, Encoder()
        names = {about.host: "node", about.boot_id: ""}
        packed = msgspec.msgpack.encode(replace(about, host="node", boot_id=""))
        parts = [records.SIGNATURE.pack(records.MAGIC, FORMAT)]
        parts.append(records.pack(records.ABOUT, recording.samples[0].time, packed))
        for index, snapshot in recording.snapshots():
            payload = encoder.encode(_anonymous(snapshot, names), lambda _: Detail())
            kind = records.DELTA if index else records.KEY
            parts.append(records.pack(kind, snapshot.time, payload))
        parts.append(records.pack(records.END, recording.samples[-1].time, b""))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / path.name).write_bytes(b"".join(parts))
    pin(FOLDER / path.name)


def pin(path: Path) -> None:
    path.with_suffix(".jsonl").write_text("".join(f"{line}\n" for line in verdict_changes(path)))


def main() -> None:
    for name in sys.argv[1:]:
        add(Path(name))
    for path in () if sys.argv[1:] else FOLDER.glob("*.gputop"):
        pin(path)


if __name__ == "__main__":
    main()
