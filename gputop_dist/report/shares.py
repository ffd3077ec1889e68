"""Shares of time as a stacked bar. Each part has a fill of its own, so it reads without colour."""

import itertools
from collections.abc import Collection

from gputop_dist.model.profile import PARTS, Part, Shares
from gputop_dist.report.spans import Line, Span

FILLS: dict[Part, Span] = {
    part: (fill, "dim" if part == "other" else f"{part}-fill")
    for part, fill in zip(PARTS, "░█▓▒═▞◆▲×·", strict=True)  # noqa: RUF001
}


def shares_bar(shares: Shares, width: int) -> Line:
    """A part gets cells by where it ends, so the bar is always whole."""
    total = sum(shares.values()) or 1.0
    ends = [round(width * end / total) for end in itertools.accumulate(shares[p] for p in PARTS)]
    spans = zip(FILLS.values(), (0, *ends), ends, strict=False)
    return [(fill * (end - start), style) for (fill, style), start, end in spans if end > start]


def bars_legend(bars: Collection[Line]) -> Line:
    """Name the parts that these bars show."""
    styles = {style for bar in bars for _, style in bar}
    shown = ((part, fill) for part, fill in FILLS.items() if fill[1] in styles)
    return [span for part, fill in shown for span in (("  ", ""), fill, (f" {part}", ""))][1:]


def legend(shares: Shares, width: int) -> list[Line]:
    lines: list[Line] = [[]]
    room = width
    for part in sorted(PARTS, key=lambda part: -shares[part]):
        text = f" {part} {shares[part]:.0%}  "
        if shares[part] >= 0.005:
            if len(text) + 1 > room:
                lines, room = [*lines, []], width
            lines[-1] += [FILLS[part], (text, "")]
            room -= len(text) + 1
    return lines
