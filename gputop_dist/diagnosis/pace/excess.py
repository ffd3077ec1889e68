"""Where more time goes in one profile than in another: another rank's, or an earlier one."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gputop_dist.diagnosis import policy
from gputop_dist.model.code import Frame
from gputop_dist.model.findings import Excess
from gputop_dist.model.profile import PARTS, Part, Profile, Spot, seconds_by_spot

SpotShares = dict[Spot, float]
WAITS: tuple[Part, ...] = "gpu", "communication"
OWN_WORK = tuple(part for part in PARTS if part not in WAITS)


def side_by_side(
    own: Sequence[Profile], usual: Sequence[Profile], with_pauses: bool = True
) -> tuple[SpotShares, SpotShares]:
    """The nodes of a large job send places only for the ranks in focus, and only from then on."""
    placed = [[p for p in side if any(s.outline for s, _ in p.counts)] for side in (own, usual)]
    if all(placed):
        return _shares(placed[0], with_pauses, True), _shares(placed[1], with_pauses, True)
    return _shares(own, with_pauses, False), _shares(usual, with_pauses, False)


def _shares(profiles: Sequence[Profile], with_pauses: bool, with_places: bool) -> SpotShares:
    found: SpotShares = defaultdict(float)
    for spot, seconds in seconds_by_spot(profiles).items():
        if with_pauses or not spot.is_pause:
            found[spot.outlined if with_places else Spot(spot.part)] += seconds
    total = sum(found.values())
    return {spot: seconds / total for spot, seconds in found.items() if total > 0}


def gain_in(parts: Sequence[Part], own: SpotShares, usual: SpotShares, ratio: float) -> float:
    """As a share of its own time. Each step takes `ratio` times as long as usual."""
    now, before = (sum(v for s, v in side.items() if s.part in parts) for side in (own, usual))
    return now - before / ratio


def _sums(parts: Sequence[Part], shares: SpotShares) -> dict[Hashable, float]:
    """Of each spot and part, and of each line and function with all that it calls."""
    sums: dict[Hashable, float] = defaultdict(float)
    for spot, share in shares.items():
        keys = {spot, spot.part, *spot.outline, *(frame.code for frame in spot.outline)}
        for key in keys if spot.part in parts else ():
            sums[key] += share
    return sums


def largest_gain(own: SpotShares, usual: SpotShares) -> float:
    """Of any one part, line or function."""
    now, before = _sums(PARTS, own), _sums(PARTS, usual)
    return max((share - before[key] for key, share in now.items()), default=0.0)


def excess_in(
    parts: Sequence[Part], own: SpotShares, usual: SpotShares, ratio: float = 1.0
) -> Excess | None:
    """None if the time that was gained is spread over all that it does."""
    gained = gain_in(parts, own, usual, ratio)
    if gained < policy.LEAST_EXCESS:
        return None
    now, before, anywhere = _sums(parts, own), _sums(parts, usual), _sums(PARTS, usual)

    def gain(key: Hashable) -> float:
        return now[key] - before[key] / ratio

    def has_most(key: Hashable) -> bool:
        return gain(key) >= policy.EXCESS_PART * gained

    def stands_out(key: Hashable) -> bool:
        """What is under every stack gains as much, and takes no larger a share."""
        return has_most(key) and now[key] - anywhere[key] >= policy.LEAST_EXCESS

    def telling(spot: Spot) -> tuple[Frame, ...]:
        outline = spot.outline
        found = (at for at, f in enumerate(outline) if stands_out(f) or stands_out(f.code))
        is_all_there_is = now[spot] >= policy.SATURATED_SHARE
        first = 0 if is_all_there_is or stands_out(spot) else next(found, len(outline))
        # A caller is named if it is there for little else, as is the user's line to a library.
        return tuple(
            frame
            for at, frame in enumerate(outline[first:])
            if not at or frame is spot.site or stands_out(frame.code)
        )

    candidates = (spot for spot in own if spot.part in parts)
    spot = max(candidates, key=lambda spot: (len(telling(spot)), gain(spot)))
    frames, part = telling(spot), max(parts, key=gain)
    if not frames and not stands_out(part):
        return None
    keys = (frames[0], frames[0].code) if frames else (part,)
    key = next(filter(has_most, keys), keys[-1])
    if has_most(part):
        return Excess(part, frames, _sums([part], own)[key], _sums([part], usual)[key])
    return Excess(None, frames, now[key], before[key])
