"""Tells the first rank to go from those that only followed it."""

import signal

from gputop_dist.diagnosis import policy
from gputop_dist.model.state import Death

_FROM_OUTSIDE = (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, -signal.SIGQUIT)


def lost_a_peer(death: Death) -> bool:
    return "lost_peer" in death.errors


def is_unexplained(death: Death) -> bool:
    codes = (1, None, -signal.SIGABRT, -signal.SIGTERM)
    return death.code in codes and not death.exception and not death.oom_killed


def is_bystander(death: Death) -> bool:
    if death.exception:
        return lost_a_peer(death) or "interrupt" in death.errors
    return death.code in _FROM_OUTSIDE


def first_to_go(deaths: list[Death], bad: list[Death], own: list[Death]) -> list[Death]:
    """Several if it cannot be told which, and none if all were ended from outside."""
    first = bad[0]
    clean = [
        death
        for death in deaths
        if death.code == 0 and abs(first.time - death.time) < policy.AFTERMATH_SECONDS
    ]
    if not own:
        if any(lost_a_peer(death) for death in bad):
            silent = [death for death in bad if not death.exception]
            left = [death for death in deaths if death.code == 0]
            return left or (silent if len(silent) == 1 and silent[0] is bad[0] else [])
        return bad[:1] if first.alone and not first.exception else []
    unexplained = all(is_unexplained(death) for death in own)
    if unexplained and clean and clean[0].time <= first.time:
        # Either they failed because it left, or it was done and they failed by themselves.
        return clean if len(bad) > len(clean) else own[:1] if len(clean) > 1 else clean + own
    if bad[0] is not own[0] and first.alone and not first.exception and unexplained:
        return bad[:1]
    if killed := [death for death in own if death.oom_killed]:
        return killed[:1]
    return [
        death
        for death in own
        if death.time - own[0].time < policy.TIE_SECONDS and (death.code == own[0].code)
    ]
