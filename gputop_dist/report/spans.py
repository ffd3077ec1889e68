"""Lines of styled text. A style is only a role's name, and text is never read as markup."""

import re
from collections.abc import Iterable, Sequence

from gputop_dist.model.profile import PARTS

Span = tuple[str, str]
"""Text, and one of STYLES or nothing."""
Line = list[Span]

STYLES = ("dim", "bold", "head", "user", "accent", "good", "warn", "bad", "more", "less", *PARTS)
BARS = " ▁▂▃▄▅▆▇█"
_ASCII = str.maketrans(BARS + "─│┌┐└┘├▶▼→←…·✓↑↓▒░", " ._-=+*##" + "-|++`++>v><~.+^v=-")
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


def clean(text: str) -> str:
    """A job's escape codes and direction marks are shown, and never reach the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", "  "))


def to_ascii(text: str) -> str:
    """Keeps the width, so that columns stay aligned."""
    text = text.translate(_ASCII)
    return text if text.isascii() else _NOT_ASCII.sub(lambda run: "?" * cell_width(run[0]), text)


def cell_width(text: str) -> int:
    text = clean(text)
    if text.isascii() or text.translate(_ASCII).isascii():
        return len(text)
    # Only now, as most reports hold nothing but our own narrow symbols, and start-up time counts.
    from rich.cells import cell_len

    return cell_len(text)


def line_width(line: Iterable[Span]) -> int:
    return sum(cell_width(text) for text, _ in line)


def _head(text: str, width: int) -> str:
    """The longest start of `text` that fits."""
    if text.isascii():
        return text[: max(0, width)]
    from rich.cells import chop_cells

    head = chop_cells(text, width)[0] if width > 0 else ""
    return head if cell_width(head) <= width else ""


def fit(text: str, width: int, right: bool = False) -> str:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    text = clean(text)
    if cell_width(text) > width:
        text = _head(text, width - 1) + "…" if width > 0 else ""
    padding = " " * (width - cell_width(text))
    return padding + text if right else text + padding


def fit_line(line: Sequence[Span], width: int) -> Line:
    fitted: Line = []
    room, overflows = width, line_width(line) > width
    for text, style in line:
        if overflows and cell_width(text) >= room:
            return [*fitted, (fit(f"{text}  ", room), style)]
        fitted.append((clean(text), style))
        room -= cell_width(text)
    return [*fitted, (" " * room, "")] if room else fitted


def wrap(text: str, width: int, style: str = "", first: str = "", rest: str = "") -> list[Line]:
    """`first` and `rest` are put before the first line and the later ones."""
    room = max(4, width - len(first))
    lines, current = [], ""
    for word in clean(text).split(" "):
        if current and cell_width(current) + 1 + cell_width(word) > room:
            lines.append(current)
            current = ""
        current = f"{current} {word}" if current else word
        while cell_width(current) > room:
            lines.append(_head(current, room))
            current = current[len(lines[-1]) :]
    return [
        [(rest if at else first, "dim"), (part, style)] for at, part in enumerate([*lines, current])
    ]


def bullet(text: str, width: int, style: str = "") -> list[Line]:
    return wrap(text, width, style, "  - ", "    ")


def sparkline(values: Sequence[float], top: float, width: int) -> str:
    """The last `width` values. The lowest bar is zero, so that it differs from no data."""
    steps = len(BARS) - 3  # A full block would run into the row above.
    levels = (min(steps, max(0, round(steps * v / top))) if top > 0 else 0 for v in values[-width:])
    return "".join(BARS[1 + level] for level in levels).rjust(width)


def as_text(lines: Iterable[Sequence[Span]], ascii_only: bool = False) -> str:
    text = "".join("".join(clean(part) for part, _ in line).rstrip() + "\n" for line in lines)
    return to_ascii(text) if ascii_only else text
