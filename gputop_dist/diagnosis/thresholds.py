"""How long a fault has to last before it is shown, and before it is an alarm."""

import itertools
from collections.abc import Sequence

from gputop_dist.diagnosis.fault import Patience
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.model.collectives import Collective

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
        self._read_back_to = float("inf")

    def learn(self, scene: Scene) -> None:
        """One rank is enough, as a pause of any rank holds up the others."""
        view = next((v for v in scene.ranks.values() if v.sample.groups and not v.blind), None)
        if view is None:
            return
        sample = view.sample
        pauses = self._pauses_before_us(sample.history)
        if self._followed is not None:
            rank, pause = self._followed
            ended = rank == view.rank and sample.seen_at - sample.still_since < pause
            if ended and sum(view.ledger.issued.values()) > _START_UP_CALLS:
                pauses.append(pause)
        self._followed = view.rank, sample.seen_at - sample.still_since
        normal = (pause for pause in pauses if pause < _LONGEST_NORMAL_PAUSE)
        self._pauses = sorted([*self._pauses, *normal])[-2:]

    def _pauses_before_us(self, history: Sequence[Collective]) -> list[float]:
        """Older entries can arrive a look later than the newest."""
        if not history or history[0].created >= self._read_back_to:
            return []
        until, self._read_back_to = self._read_back_to, history[0].created
        return [
            later.created - earlier.created
            for earlier, later in itertools.pairwise(history)
            if later.id == earlier.id + 1
            and later.created <= until
            and max(earlier.seq, earlier.p2p_seq) > _START_UP_CALLS
        ]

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
