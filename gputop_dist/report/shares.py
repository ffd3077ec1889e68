"""Shares of time as a stacked bar. Each part has a letter, so that it reads without colour."""

import itertools

from gputop_dist.model.profile import PARTS, Part, Shares
from gputop_dist.report.spans import Line

LETTERS: dict[Part, str] = dict(zip(PARTS, "dfbocgkjx·", strict=True))
_BY_LETTER = {letter: part for part, letter in LETTERS.items()}


def bar_text(shares: Shares, width: int) -> str:
    """A part gets cells by where it ends, so the bar is always whole."""
    total = sum(shares.values()) or 1.0
    ends = [round(width * end / total) for end in itertools.accumulate(shares[p] for p in PARTS)]
    spans = zip(PARTS, (0, *ends), ends, strict=False)
    return "".join(LETTERS[part] * (end - start) for part, start, end in spans)


def coloured(bar: str) -> Line:
    runs = itertools.groupby(bar)
    return [("".join(run), _BY_LETTER.get(letter, "")) for letter, run in runs]


def legend(shares: Shares, width: int) -> list[Line]:
    lines: list[Line] = [[]]
    room = width
    for part in sorted(PARTS, key=lambda part: -shares[part]):
        text = f" {part} {shares[part]:.0%}  "
        if shares[part] >= 0.005:
            if len(text) + 1 > room:
                lines, room = [*lines, []], width
            lines[-1] += [(LETTERS[part], part), (text, "")]
            room -= len(text) + 1
    return lines
