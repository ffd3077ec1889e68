"""Shares of time as a stacked bar. Each part has a letter, so that it reads without colour."""

import itertools

from gputop_dist.model.profile import PARTS, Part, Shares
from gputop_dist.report.spans import Line

LETTERS: dict[Part, str] = dict(zip(PARTS, "dfbocgkjx·", strict=True))


def shares_bar(shares: Shares, width: int) -> Line:
    """A part gets cells by where it ends, so the bar is always whole."""
    total = sum(shares.values()) or 1.0
    ends = [round(width * end / total) for end in itertools.accumulate(shares[p] for p in PARTS)]
    spans = zip(PARTS, (0, *ends), ends, strict=False)
    return [
        (LETTERS[part] * (end - start), _style(part)) for part, start, end in spans if end > start
    ]


def _style(part: Part) -> str:
    return "dim" if part == "other" else part


def legend(shares: Shares, width: int) -> list[Line]:
    lines: list[Line] = [[]]
    room = width
    for part in sorted(PARTS, key=lambda part: -shares[part]):
        text = f" {part} {shares[part]:.0%}  "
        if shares[part] >= 0.005:
            if len(text) + 1 > room:
                lines, room = [*lines, []], width
            lines[-1] += [(LETTERS[part], _style(part)), (text, "")]
            room -= len(text) + 1
    return lines
