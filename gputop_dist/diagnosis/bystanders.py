"""Tells the first rank to go from those that only followed it."""

import re
import signal
from typing import NamedTuple

from gputop_dist.diagnosis.scene import RankView
from gputop_dist.model.snapshot import Exit

_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|ncclRemoteError|remote process exited"
    r"|Failed to recv|Connection was likely closed|Socket (closed|unexpectedly closed)|Read error",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(
    r"Timed out (waiting|after)|collective operation timeout|wait timeout|Socket Timeout"
    r"|failed to pass monitoredBarrier|RendezvousTimeout|client socket has timed out"
)
_WRONG_SIZE = re.compile(
    r"op\.preamble\.length <= op\.nbytes|Detected mismatch between collectives"
)
_FROM_OUTSIDE = (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, -signal.SIGQUIT)
_TIE_SECONDS = 0.02
_AFTERMATH_SECONDS = 5.0


class Death(NamedTuple):
    view: RankView
    exit: Exit

    @property
    def says_timed_out(self) -> bool:
        return bool(_TIMED_OUT.search(self.exit.exception or ""))

    @property
    def says_wrong_size(self) -> bool:
        return bool(_WRONG_SIZE.search(self.exit.exception or ""))

    @property
    def lost_a_peer(self) -> bool:
        return bool(_LOST_PEER.search(self.exit.exception or "")) and not self.says_timed_out

    @property
    def is_unexplained(self) -> bool:
        codes = (1, None, -signal.SIGABRT, -signal.SIGTERM)
        return self.exit.code in codes and not self.exit.exception and not self.exit.oom_killed

    @property
    def is_bystander(self) -> bool:
        text = self.exit.exception
        if text and "KeyboardInterrupt" not in text:
            return self.lost_a_peer
        return bool(text) or self.exit.code in _FROM_OUTSIDE


def first_to_go(deaths: list[Death], bad: list[Death], own: list[Death]) -> list[Death]:
    """Several if it cannot be told which, and none if all were ended from outside."""
    first = bad[0].exit
    clean = [
        death
        for death in deaths
        if death.exit.code == 0 and abs(first.time - death.exit.time) < _AFTERMATH_SECONDS
    ]
    if not own:
        if any(death.lost_a_peer for death in bad):
            silent = [death for death in bad if not death.exit.exception]
            left = [death for death in deaths if death.exit.code == 0]
            return left or (silent if len(silent) == 1 and silent[0] is bad[0] else [])
        return bad[:1] if first.alone and not first.exception else []
    unexplained = all(death.is_unexplained for death in own)
    if unexplained and clean and clean[0].exit.time <= first.time:
        # Either they failed because it left, or it was done and they failed by themselves.
        return clean if len(bad) > len(clean) else own[:1] if len(clean) > 1 else clean + own
    if bad[0] is not own[0] and first.alone and not first.exception and unexplained:
        return bad[:1]
    if killed := [death for death in own if death.exit.oom_killed]:
        return killed[:1]
    return [
        death
        for death in own
        if death.exit.time - own[0].exit.time < _TIE_SECONDS
        and (death.exit.code == own[0].exit.code)
    ]
