"""Where more time goes in one profile than in another: another rank's, or an earlier one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.model.code import Frame
from gputop_dist.model.findings import Excess
from gputop_dist.model.profile import PARTS, Part, Profile, Spot, seconds_by_spot

SpotShares = dict[Spot, float]
WAITS: tuple[Part, ...] = "gpu", "communication"
OWN_WORK = tuple(part for part in PARTS if part not in WAITS)


def shares_by_spot(profiles: Iterable[Profile], with_pauses: bool = True) -> SpotShares:
    found: SpotShares = defaultdict(float)
    for spot, seconds in seconds_by_spot(profiles).items():
        if with_pauses or not spot.is_pause:
            found[spot.outlined] += seconds
    total = sum(found.values())
    return {spot: seconds / total for spot, seconds in found.items() if total > 0}


def gain_in(parts: Sequence[Part], own: SpotShares, usual: SpotShares, ratio: float) -> float:
    """As a share of its own time. Each step takes `ratio` times as long as usual."""
    now, before = (
        sum(s for spot, s in side.items() if spot.part in parts) for side in (own, usual)
    )
    return now - before / ratio


class _Comparison:
    """Of all that one key stands for: a part, a function or a line."""

    def __init__(
        self,
        own: SpotShares,
        usual: SpotShares,
        ratio: float,
        keys: Callable[[Spot], Iterable[Hashable]],
    ) -> None:
        self._ratio = ratio
        self.own: dict[Hashable, float] = defaultdict(float)
        self.usual: dict[Hashable, float] = defaultdict(float)
        for shares, sums in ((own, self.own), (usual, self.usual)):
            for spot, share in shares.items():
                for key in set(keys(spot)):
                    sums[key] += share

    def gain(self, key: Hashable) -> float:
        return self.own[key] - self.usual[key] / self._ratio


def excess_in(
    parts: Sequence[Part], own: SpotShares, usual: SpotShares, ratio: float = 1.0
) -> Excess | None:
    """None if the time that was gained is spread over all that it does."""
    least = policy.EXCESS_PART * gain_in(parts, own, usual, ratio)
    if least < policy.EXCESS_PART * policy.LEAST_EXCESS:
        return None
    own, usual = ({s: v for s, v in side.items() if s.part in parts} for side in (own, usual))
    found = _Comparison(
        own, usual, ratio, lambda s: (s, s.part, *s.outline, *(frame.code for frame in s.outline))
    )

    def stands_out(key: Hashable) -> bool:
        """What is under every stack gains as much, and takes no larger a share."""
        has_grown = found.own[key] - found.usual[key] >= policy.LEAST_EXCESS
        return found.gain(key) >= least and has_grown

    def telling(spot: Spot) -> tuple[Frame, ...]:
        is_the_line = found.gain(spot) >= least
        return tuple(f for f in spot.outline if is_the_line or stands_out(f) or stands_out(f.code))

    spot = max(own, key=lambda spot: (len(telling(spot)), found.gain(spot)))
    frames = telling(spot)
    part = max(parts, key=found.gain)
    if not frames and not stands_out(part):
        return None
    keys = (frames[0], frames[0].code) if frames else (part,)
    key = next((key for key in keys if found.gain(key) >= least), keys[-1])
    return Excess(
        part if found.gain(part) >= least else None, frames, found.own[key], found.usual[key]
    )
