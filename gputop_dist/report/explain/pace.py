"""Why a job is slow, in words."""

from collections.abc import Sequence

from gputop_dist.model import findings
from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Habit, Part
from gputop_dist.model.wording import brief_time, clock, named, sentence, size
from gputop_dist.report.explain.phrases import TIMING_STEP, at

IN_PART: dict[Part, str] = {
    "data": "loading data",
    "forward": "in forward",
    "backward": "in backward",
    "optimizer": "in the optimizer",
    "communication": "in collectives",
    "gpu": "waiting for the GPU",
    "checkpoint": "checkpointing",
    "compile": "compiling",
    "gc": "collecting garbage",
    "other": "",
}
_MOST_FRAMES = 3
_AT_HABIT: dict[Habit, str] = {
    "compile": "compiling",
    "gc": "collecting garbage",
    "empty_cache": "in empty_cache()",
    "anomaly": "recording stack traces",
    "read_value": "waiting to read a value from the GPU",
}
_LINKS = {
    "nvlink": "The GPUs are linked by NVLink.",
    "pcie": "The GPUs share no NVLink, only PCIe.",
}


def _in_frames(frames: Sequence[Frame]) -> str:
    """Like `in upload (train.py:5), from log_images (train.py:9)`."""
    names = [
        f"at {frame.place}"
        if frame.function == "<module>"
        else f"in {frame.function} ({frame.place})"
        for frame in frames[:_MOST_FRAMES]
    ]
    return ", from ".join([*names[:1], *(name[3:] for name in names[1:])])


def spent_text(doing: str, frames: Sequence[Frame]) -> str:
    return ", ".join(filter(None, (doing, _in_frames(frames)))) or "outside its step's parts"


def _spent(excess: findings.Excess) -> str:
    return spent_text(IN_PART[excess.part] if excess.part else "", excess.frames)


def straggler(found: findings.Straggler) -> str:
    text = (
        f"{'The GPU of rank' if found.on_gpu else 'Rank'} {found.ranks[0]} keeps arriving last, "
        f"by {brief_time(found.lag)} {'a step' if found.is_each_step else 'at a collective'}, "
        f"which costs the others {found.cost:.0%} of their time."
    )
    if excess := found.excess:
        return (
            f"{text} It spends {excess.share:.0%} of its time {_spent(excess)}, "
            f"and they {excess.usual_share:.0%}."
        )
    site = found.site
    return text + (f" It is most often seen at {site.place} in {site.function}." if site else "")


def busiest_gpu(found: findings.BusiestGpu) -> str:
    return (
        f"The GPU of rank {found.ranks[0]} seems to hold the others up: all are busy, but its "
        f"memory is active {found.own:.0f}% of the time, and theirs at most {found.others:.0f}%. "
        + TIMING_STEP
    )


def rotating_straggler(found: findings.RotatingStraggler) -> str:
    return (
        f"Ranks spend {found.cost:.0%} of their time waiting for whichever is last, and no one "
        "rank is."
    )


def slowdown(found: findings.Slowdown) -> str:
    text = (
        f"Since {clock(found.since)} the job is {found.seconds_a_step / found.earlier:.1f} times "
        f"slower: a step takes {brief_time(found.seconds_a_step)}, and took "
        f"{brief_time(found.earlier)} at {clock(found.earlier_at)}."
    )
    if found.excess is None:
        where = f" on {named(found.ranks)}" if found.ranks else ""
        return f"{text} No one function's share has grown{where}: all of a step takes longer."
    excess = found.excess
    return f"{text} " + sentence(
        f"{named(found.ranks, 'now spends', 'now spend')} {excess.share:.0%} of the time "
        f"{_spent(excess)}, against {excess.usual_share:.0%} before"
    )


def input_bound(found: findings.InputBound) -> str:
    some = "up to " * (len(found.ranks) > 1)
    waits = f"{named(found.ranks, 'waits', 'wait')} for data {some}{found.share:.0%} of the time"
    where = _in_frames(found.spot.outline[:2])
    if not found.workers:
        return sentence(f"{waits}, mostly {where}" if where else waits)
    workers = "1 worker" if found.workers == 1 else f"{found.workers} workers"
    state = "seldom seen at work" if found.computing is None else where and f"mostly {where}"
    has = f"{'Each' if some else 'It'} has {workers}"
    return f"{sentence(waits)} {', '.join(filter(None, (has, state)))}."


def overhead(found: findings.Overhead) -> str:
    some = "up to " * (len(found.ranks) > 1)
    return sentence(
        f"{named(found.ranks, 'loses', 'lose')} {some}{found.share:.0%} of the time "
        f"{_AT_HABIT[found.habit]}{at(found.site)}, in step after step"
    )


def communication_bound(found: findings.CommunicationBound) -> str:
    parts = [f"All ranks spend about {found.share:.0%} of their time inside collectives."]
    if traffic := found.traffic:
        amount, each = (traffic.a_step, "step") if traffic.a_step else (traffic.a_call, "call")
        parts.append(
            f"A rank passes them {_bytes(amount)} a {each}, at {_bytes(traffic.a_second)}/s."
        )
    if found.hosts > 1:
        parts.append(f"They may cross the network between {found.hosts} hosts.")
    elif found.link and not found.leaves_the_gpu:
        parts.append(_LINKS[found.link])
    parts += (f"On {host}, {trap.problem}. {sentence(trap.remedy)}" for host, trap in found.traps)
    return " ".join(parts)


def _bytes(count: float) -> str:
    return size(count) if count >= 1000 else f"{count:.0f} bytes"
