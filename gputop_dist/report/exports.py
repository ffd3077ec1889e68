"""Sampled stacks in the formats of other tools."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from gputop_dist import __version__
from gputop_dist.model.code import Frame
from gputop_dist.model.encoding import encoded
from gputop_dist.model.profile import Profile, Spot
from gputop_dist.report.spans import clean

# These leave no frame of their own.
_MARKED = "communication", "gpu", "gc"
# speedscope tells its own format by this.
_SPEEDSCOPE = "https://www.speedscope.app/file-format-schema.json"


class Samples:
    """One rank's, added up."""

    def __init__(self) -> None:
        self._last: Profile | None = None
        self.counts: Counter[Spot] = Counter()
        self.seconds = 0.0

    def add(self, profile: Profile) -> None:
        if profile.is_after(self._last):
            self._last = profile
            self.counts.update(dict(profile.counts))
            self.seconds += profile.seconds

    def stacks(self) -> Iterator[tuple[list[Frame], int]]:
        """The outermost frame first."""
        for spot, count in self.counts.items():
            mark = [Frame("", 0, f"[{spot.part}]")] if spot.part in _MARKED else []
            yield [*reversed(spot.frames), *mark], count


def folded(ranks: Mapping[int, Samples]) -> bytes:
    counts: Counter[str] = Counter()
    for rank, samples in ranks.items():
        for frames, count in samples.stacks():
            names = (f"{f.function} ({f.file}:{f.line})" if f.line else f.function for f in frames)
            counts[";".join([f"rank {rank}", *(clean(n).replace(";", ",") for n in names)])] += (
                count
            )
    return "".join(f"{stack} {count}\n" for stack, count in counts.items()).encode()


def speedscope(ranks: Mapping[int, Samples], name: str) -> bytes:
    indices: dict[Frame, int] = {}
    profiles = []
    for rank, samples in ranks.items():
        stacks, each = list(samples.stacks()), samples.seconds / (samples.counts.total() or 1)
        profiles.append(
            {
                "type": "sampled",
                "name": f"rank {rank}",
                "unit": "seconds",
                "startValue": 0,
                "endValue": samples.seconds,
                "samples": [[indices.setdefault(f, len(indices)) for f in s] for s, _ in stacks],
                "weights": [count * each for _, count in stacks],
            }
        )
    frames = [
        {"name": f.function} | ({"file": f.file, "line": f.line} if f.line else {}) for f in indices
    ]
    document = {
        "$schema": _SPEEDSCOPE,
        "name": name,
        "exporter": f"gputop-dist {__version__}",
        "shared": {"frames": frames},
        "profiles": profiles,
    }
    return encoded(msgspec.json.encode, document) + b"\n"
