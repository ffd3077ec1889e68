"""How long a fault has to last before it is shown, and before it is an alarm."""

import itertools

from gputop_dist.diagnosis.fault import Patience
from gputop_dist.diagnosis.scene import Scene

PROVEN_SECONDS = 2.0
_AT_ONCE_SECONDS = 1.0
_POINT_SECONDS = 10.0
_STALL_SECONDS = 60.0
_SLOW_SECONDS = 300.0
_LONGEST_NORMAL_PAUSE = 1200.0
_MARGIN = 1.5
_START_UP_CALLS = 10


class Thresholds:
    def __init__(self, hang_after: float | None) -> None:
        self._hang_after = hang_after
        self._pauses = [0.0, 0.0]
        """The two longest that the job has come back from."""
        self._followed: tuple[int, float] | None = None

    def learn(self, scene: Scene) -> None:
        """One rank is enough, as a pause of any rank holds up the others."""
        view = next((v for v in scene.ranks.values() if v.sample.groups and not v.blind), None)
        if view is None:
            return
        sample = view.sample
        if self._followed is None:
            pauses = [
                later.created - earlier.created
                for earlier, later in itertools.pairwise(sample.history)
                if later.id == earlier.id + 1
                and max(earlier.seq, earlier.p2p_seq) > _START_UP_CALLS
            ]
        else:
            rank, pause = self._followed
            ended = rank == view.rank and sample.seen_at - sample.still_since < pause
            begun = sum(view.ledger.issued.values()) > _START_UP_CALLS
            pauses = [pause] if ended and begun else []
        self._followed = view.rank, sample.seen_at - sample.still_since
        normal = (pause for pause in pauses if pause < _LONGEST_NORMAL_PAUSE)
        self._pauses = sorted([*self._pauses, *normal])[-2:]

    @property
    def point(self) -> float:
        """A pause has to have come twice to count as normal here."""
        if self._hang_after is not None:
            return min(_POINT_SECONDS, self._hang_after)
        return max(_POINT_SECONDS, _MARGIN * self._pauses[0])

    def alarm(self, patience: Patience) -> float:
        if patience is Patience.ENDLESS:
            return float("inf")
        if patience is Patience.PROVEN:
            return PROVEN_SECONDS
        if self._hang_after is not None:
            return self._hang_after
        if patience is Patience.AT_ONCE:
            return _AT_ONCE_SECONDS
        least = _SLOW_SECONDS if patience is Patience.SLOW else _STALL_SECONDS
        return max(least, _MARGIN * self._pauses[1])
