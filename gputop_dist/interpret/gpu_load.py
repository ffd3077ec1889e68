"""Whether a rank's GPU works, only spins, or rests."""

from collections.abc import Sequence

from gputop_dist.model.hardware import FULL_UTILIZATION, LOW_POWER_SHARE, Gpu

# Of what it drew while the job moved. Evaluation draws a little less than training.
_WORKING_SHARE = 0.8
_MEMORY = 0.9


def is_full(gpus: Sequence[Gpu]) -> bool | None:
    figures = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
    return max(figures) >= FULL_UTILIZATION if figures else None


class UsualPower:
    """A kernel that waits shows full utilization too, so only power tells it from work."""

    __slots__ = ("_share",)

    def __init__(self) -> None:
        self._share = 0.0

    def note_moving(self, gpus: Sequence[Gpu]) -> None:
        self._share = _MEMORY * self._share + (1 - _MEMORY) * _power_share(gpus)

    def shows_work(self, gpus: Sequence[Gpu]) -> bool:
        return _power_share(gpus) >= max(LOW_POWER_SHARE, _WORKING_SHARE * self._share)


def _power_share(gpus: Sequence[Gpu]) -> float:
    return max((g.power / g.power_limit for g in gpus if g.power and g.power_limit), default=0.0)
