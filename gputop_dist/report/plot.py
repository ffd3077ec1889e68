"""A curve as a plot with axes. Its highs and its lows are a line each."""

import itertools
from collections.abc import Sequence

from gputop_dist.model.curve import Curve, Curves, Point, Unit
from gputop_dist.model.wording import brief_time, duration, size, size_of_limit
from gputop_dist.report.bars import level_style
from gputop_dist.report.spans import BRAILLE, Line, fit, fit_line

_AXIS = 9
_LEAST_WIDTH, _GAP = 38, 2
_LEAST_ROWS, _GOOD_ROWS, _MOST_ROWS = 3, 6, 14
_AROUND_ROWS = 2
_LEAST_SECONDS = 30.0
# A narrower scale would make noise look like a trend.
_LEAST_SPAN = 0.04
_WATCHED = (
    ("Loss",),
    ("Step time",),
    ("GPU utilization", "CPU"),
    ("GPU memory", "Tensors", "Rank memory"),
)
"""Of each of these, the first that a job has."""
_DOTS = (0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)
"""The bits of a braille cell's two columns, from the bottom."""


def watched_plots(curves: Curves, now: float, whole: bool, width: int, height: int) -> list[Line]:
    """Plot what people watch a healthy job for. Where room is short, each gets one line."""
    known = {label: curve for label, curve in curves.job.items() if _is_worth_a_plot(curve)}
    firsts = (next(filter(None, map(known.get, labels)), None) for labels in _WATCHED)
    chosen = list(filter(None, firsts))
    lines = plots(chosen, now, whole, width, height)
    return lines if len(lines) <= height else _one_line_each(chosen, now, whole, width)


def _is_worth_a_plot(curve: Curve) -> bool:
    return any(low or high for _, low, high in curve.points(True))


def _seconds_shown(curves: Sequence[Curve], now: float, whole: bool) -> float:
    """All have one axis, so that what happened together lines up."""
    return max(_LEAST_SECONDS, *(now - c.since - next(c.points(whole))[0] for c in curves))


def _one_line_each(curves: Sequence[Curve], now: float, whole: bool, width: int) -> list[Line]:
    seconds = _seconds_shown(curves, now, whole) if curves else 0.0
    drawn = [plot(curve, now, seconds, whole, width * 5 // 8, 1) for curve in curves]
    label_width = max((len(curve.label) for curve in curves), default=0) + 1
    return [
        fit_line([(fit(label, label_width), style), *dots[1:], *latest], width)
        for ((label, style), *latest), dots, _ in drawn
    ]


def plots(curves: Sequence[Curve], now: float, whole: bool, width: int, height: int) -> list[Line]:
    """Side by side, and as tall as `height` allows."""
    curves = list(filter(_is_worth_a_plot, curves))
    if not curves:
        return []
    seconds = _seconds_shown(curves, now, whole)
    bands = -(-len(curves) // max(1, (width + _GAP) // (_LEAST_WIDTH + _GAP)))
    bands = max(bands, min(-(-len(curves) // 2), height // (_GOOD_ROWS + _AROUND_ROWS)))
    across = -(-len(curves) // bands)
    bands = -(-len(curves) // across)
    each = (width + _GAP) // across - _GAP
    rows = max(_LEAST_ROWS, min(_MOST_ROWS, height // bands - _AROUND_ROWS))
    lines: list[Line] = []
    for start in range(0, len(curves), across):
        drawn = (
            plot(curve, now, seconds, whole, each, rows) for curve in curves[start : start + across]
        )
        for parts in zip(*drawn, strict=True):
            spans = (span for part in parts for span in ((" " * _GAP, ""), *fit_line(part, each)))
            lines.append(list(spans)[1:])
    return lines


def plot(
    curve: Curve, now: float, seconds: float, whole: bool, width: int, rows: int
) -> list[Line]:
    points, end = list(curve.points(whole)), now - curve.since
    bottom, top = _scale(curve, points)
    cells = max(1, width - _AXIS - 1)
    lows, highs = (
        _dots([(p[0] - end + seconds, p[side]) for p in points], seconds, bottom, top, cells, rows)
        for side in (1, 2)
    )
    is_memory = curve.unit == "bytes"
    style = level_style(curve.high / curve.limit) if is_memory and curve.limit else "user"
    marks = {rows // 2: (bottom + top) / 2} if rows % 2 and rows > _LEAST_ROWS else {}
    marks |= {0: bottom, rows - 1: top}
    lines: list[Line] = [[(curve.label, "head"), *_latest(curve, style)]]
    for y in reversed(range(rows)):
        axis = fit(_figure(marks[y], curve.unit), _AXIS, True) + "┤" if y in marks else "│"
        line: Line = [(axis.rjust(_AXIS + 1), "dim")]
        for is_high, run in itertools.groupby(
            zip(lows[y], highs[y], strict=True), lambda c: c[1] > 0
        ):
            dots = "".join(chr(BRAILLE + (low | high)) if low | high else " " for low, high in run)
            line.append((dots, style if is_high else "accent"))
        lines.append(line)
    return [*lines, [(" " * _AXIS + "└" + time_axis(seconds, cells, "now"), "dim")]]


def time_axis(seconds: float, width: int, end: str) -> str:
    start, middle = (f"-{span_text(part)} " for part in (seconds, seconds / 2))
    left = start.ljust(width // 2 - len(middle) // 2, "─") + f" {middle}" if width > 36 else start
    return left + f" {end}".rjust(width - len(left), "─")


def span_text(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}ms" if seconds < 1 else duration(seconds)


def _scale(curve: Curve, points: Sequence[Point]) -> tuple[float, float]:
    """To the values, as from zero to the limit most curves are flat."""
    low, high = min(point[1] for point in points), max(point[2] for point in points)
    if curve.unit == "percent":
        return min(low, 0.0), max(high, curve.limit or 10.0)
    spare = max(0.0, (_LEAST_SPAN * max(abs(low), abs(high)) or curve.limit or 1.0) - (high - low))
    bottom = low - spare / 2 if low < 0 else max(0.0, low - spare / 2)
    return bottom, bottom + high - low + spare


def _dots(
    points: Sequence[tuple[float, float]],
    seconds: float,
    bottom: float,
    top: float,
    cells: int,
    rows: int,
) -> list[list[int]]:
    """The braille bits of each cell, by row from the bottom, of a line through the points."""
    right, highest = 2 * cells - 1, 4 * rows - 1
    placed = [
        (
            max(0, min(right, round(right * at / seconds))),
            round(highest * (value - bottom) / (top - bottom)),
        )
        for at, value in points
    ]
    canvas = [[0] * cells for _ in range(rows)]
    for (x0, y0), (x1, y1) in itertools.pairwise((placed[0], *placed)):
        steps = max(abs(x1 - x0), abs(y1 - y0), 1)
        for step in range(1, steps + 1):
            x, y = x0 + round((x1 - x0) * step / steps), y0 + round((y1 - y0) * step / steps)
            canvas[y // 4][x // 2] |= _DOTS[x % 2][y % 4]
    return canvas


def _latest(curve: Curve, style: str) -> Line:
    low, high = _figure(curve.low, curve.unit), _figure(curve.high, curve.unit)
    text = high
    if curve.limit and curve.unit == "bytes":
        text = size_of_limit(curve.high, curve.limit)
    elif curve.limit and curve.unit == "watts":
        text = f"{curve.high:.0f}/{curve.limit:.0f} W"
    return [(f"  {low} to", "accent")] * (low != high) + [
        (f" {text}" if low != high else f"  {text}", style)
    ]


def _figure(value: float, unit: Unit) -> str:
    if unit == "number":
        return f"{value:.3g}"
    if unit == "seconds":
        return brief_time(value)
    return size(value) if unit == "bytes" else f"{value:.0f}{'%' if unit == 'percent' else ' W'}"
