"""How full something is, as a bar. Its marks differ, so that it reads without colour."""

from gputop_dist.model.hardware import Allocator, Gpu
from gputop_dist.report.spans import Line

# A full block would run into the row above.
_FULL, _EMPTY = "■", "·"
_NEARLY_FULL, _ALL_BUT_FULL = 0.85, 0.95
_PARTS = (_FULL, "accent"), ("□", "accent"), ("▫", "dim"), (_EMPTY, "dim")
LEGEND: Line = [
    span
    for (mark, style), name in zip(_PARTS, ("tensors", "cache", "other", "free"), strict=True)
    for span in ((f"  {mark}", style), (f" {name}", "dim"))
]


def level_style(share: float) -> str:
    """For memory, which is a danger once it is full."""
    return "good" if share < _NEARLY_FULL else "warn" if share < _ALL_BUT_FULL else "bad"


def bar(share: float, width: int, style: str) -> Line:
    full = max(0, min(width, round(share * width)))
    return [(_FULL * full, style), (_EMPTY * (width - full), "dim")]


def memory_bar(held: Allocator, gpu: Gpu | None, width: int) -> Line:
    """Tensors, inside what torch has reserved, inside all that is used.

    Without NVML, the whole bar is what torch has reserved.
    """
    used = max(held.reserved, (gpu.memory_used if gpu else None) or 0)
    total = max(used, (gpu.memory_total if gpu else None) or 0, 1)
    ends = [round(width * part / total) for part in (held.allocated, held.reserved, used, total)]
    return [
        (mark * (end - start), style)
        for (mark, style), start, end in zip(_PARTS, (0, *ends), ends, strict=False)
    ]
