"""Whether a rank's GPU works, only waits in a kernel, or rests.

Utilization is the share of time in which any kernel runs (nvml.h, nvmlUtilization_t), so a kernel
that waits for a peer fills it too. Such a kernel hardly touches memory, and draws less.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gputop_dist.model.hardware import FULL_UTILIZATION, Gpu, Load

_RESTING_UTILIZATION = 10
# Polling a flag shows as 0 or 1.
_LEAST_MEMORY_ACTIVITY = 3
# Of what it showed while the job moved. Evaluation draws a little less than training.
_USUAL_ACTIVITY_SHARE, _USUAL_POWER_SHARE = 0.1, 0.8
# Of the limit, as the last resort. A T4 idles at 41%, so between the two nothing can be told.
_LOW_POWER_SHARE, _HIGH_POWER_SHARE = 0.35, 0.7
_LEAST_LOOKS, _MOST_LOOKS = 3, 10
_BUSIEST_FIRST: tuple[Load | None, ...] = "works", None, "waits", "rests"


Fill = Literal["unknown", "not full", "full", "full and shared"]
"""Utilization is of the whole GPU, so on a shared one it may be another process's."""


def fill_of(gpus: Sequence[Gpu], beside_a_rank: bool) -> Fill:
    """`beside_a_rank`: its first GPU is another rank's first too."""
    found: Fill = "unknown"
    for gpu in gpus:
        if gpu.utilization is None:
            continue
        if gpu.utilization < FULL_UTILIZATION:
            found = "not full" if found == "unknown" else found
        elif gpu.has_strangers or (beside_a_rank and gpu is gpus[0]):
            found = "full and shared"
        else:
            return "full"
    return found


class UsualLoad(Struct, gc=False):
    """What a rank's own GPU has shown while its job moved: means of about the last few figures."""

    activity: float = 0.0
    activity_looks: int = 0
    power: float = 0.0
    power_looks: int = 0

    def note_moving(self, gpu: Gpu) -> None:
        if gpu.memory_activity is not None:
            self.activity_looks += self.activity_looks < _MOST_LOOKS
            self.activity += (gpu.memory_activity - self.activity) / self.activity_looks
        if gpu.power is not None:
            self.power_looks += self.power_looks < _MOST_LOOKS
            self.power += (gpu.power - self.power) / self.power_looks

    def busiest_load(self, gpus: Sequence[Gpu]) -> Load | None:
        if len(gpus) < 2:
            return self.load_of(gpus[0]) if gpus else None
        return min(map(self.load_of, gpus), key=_BUSIEST_FIRST.index)

    def load_of(self, gpu: Gpu) -> Load | None:
        if gpu.utilization is not None and gpu.utilization < _RESTING_UTILIZATION:
            return "rests"
        by_memory, by_power = self._by_memory(gpu), self._by_power(gpu)
        if by_memory == "waits" and by_power == "works":
            return None
        load = by_memory or by_power
        return None if load == "works" and gpu.has_strangers else load

    def _by_memory(self, gpu: Gpu) -> Load | None:
        activity = gpu.memory_activity
        if activity is None:
            return None
        usual = self.activity if self.activity_looks >= _LEAST_LOOKS else None
        if activity >= max(_LEAST_MEMORY_ACTIVITY, _USUAL_ACTIVITY_SHARE * (usual or 0)):
            return "works"
        # A small model lives in the cache, and shows no more than this while it trains.
        return None if usual is not None and usual < 2 * _LEAST_MEMORY_ACTIVITY else "waits"

    def _by_power(self, gpu: Gpu) -> Load | None:
        power = gpu.power
        if power is None or not gpu.power_limit:
            return None
        usual = self.power if self.power_looks >= _LEAST_LOOKS else None
        if usual is not None and power < _USUAL_POWER_SHARE * usual:
            return "waits"
        if power >= _HIGH_POWER_SHARE * gpu.power_limit:
            return "works"
        return "waits" if usual is None and power < _LOW_POWER_SHARE * gpu.power_limit else None
