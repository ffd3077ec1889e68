"""Sampled stacks in the formats of other tools."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from gputop_dist import __version__
from gputop_dist.model.code import Frame
from gputop_dist.model.encoding import encoded
from gputop_dist.model.profile import Profile, Spot, seconds_by_spot
from gputop_dist.report.spans import clean

# These leave no frame of their own.
_MARKED = "communication", "gpu", "gc"
# speedscope tells its own format by this.
_SPEEDSCOPE = "https://www.speedscope.app/file-format-schema.json"


class Samples:
    """One rank's, added up by the time that each stands for, as their rate varies."""

    def __init__(self) -> None:
        self._last: Profile | None = None
        self._by_spot: defaultdict[Spot, float] = defaultdict(float)
        self.count = 0
        self.seconds = 0.0

    def add(self, profile: Profile) -> None:
        if profile.is_after(self._last):
            self._last = profile
            for spot, seconds in seconds_by_spot([profile]).items():
                self._by_spot[spot] += seconds
            self.count += profile.samples
            self.seconds += profile.seconds

    def stacks(self) -> Iterator[tuple[list[Frame], float]]:
        """The outermost frame first. A recording has only outlines, and so names every part."""
        for spot, seconds in self._by_spot.items():
            is_marked = spot.part in _MARKED or not spot.frames
            mark = [Frame("", 0, f"[{spot.part}]")] if is_marked else []
            yield [*reversed(spot.frames or spot.outline), *mark], seconds


def folded(ranks: Mapping[int, Samples]) -> bytes:
    counts: Counter[str] = Counter()
    for rank, samples in ranks.items():
        for frames, seconds in samples.stacks():
            names = (f"{f.function} ({f.file}:{f.line})" if f.line else f.function for f in frames)
            stack = ";".join([f"rank {rank}", *(clean(n).replace(";", ",") for n in names)])
            counts[stack] += max(1, round(samples.count * seconds / (samples.seconds or 1.0)))
    return "".join(f"{stack} {count}\n" for stack, count in counts.items()).encode()


def speedscope(ranks: Mapping[int, Samples], name: str) -> bytes:
    indices: dict[Frame, int] = {}
    profiles = []
    for rank, samples in ranks.items():
        stacks = list(samples.stacks())
        profiles.append(
            {
                "type": "sampled",
                "name": f"rank {rank}",
                "unit": "seconds",
                "startValue": 0,
                "endValue": samples.seconds,
                "samples": [[indices.setdefault(f, len(indices)) for f in s] for s, _ in stacks],
                "weights": [seconds for _, seconds in stacks],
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
