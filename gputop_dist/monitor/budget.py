"""Keeps the monitor, with its children, under a tenth of a core."""

import os
import time

_SHARE = 0.09
_BURST_SECONDS = 2.0
"""CPU that may be spent at once, such as on every rank's stack when a stall begins."""
_LONGEST_PAUSE = 20.0


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class CpuBudget:
    def __init__(self) -> None:
        self._credit = _BURST_SECONDS
        self._used: float | None = None
        self._at = time.monotonic()

    def pause(self) -> float:
        """How long to rest before the next sample. Start-up is not counted."""
        now, used = time.monotonic(), _cpu_seconds()
        spent = 0.0 if self._used is None else used - self._used
        credit = min(_BURST_SECONDS, self._credit + _SHARE * (now - self._at)) - spent
        self._credit, self._used, self._at = max(credit, -_SHARE * _LONGEST_PAUSE), used, now
        return max(0.0, -self._credit / _SHARE)
