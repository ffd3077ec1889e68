"""Lines of styled text. A style is only a role's name, and text is never read as markup."""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

Span = tuple[str, str]
"""Text, and its role, such as `dim`, `bad` or a part of a step, or nothing."""
Line = list[Span]

CALL_STYLES = tuple(f"call-{number}" for number in range(6))
BRAILLE = 0x2800
SYMBOLS = "─│┌┐└┘╭╮╰╯├┤▶▼→←…·✓↑↓≠■□▫▒▇━◆●░█▓═▞▲×"  # noqa: RUF001
_ASCII = {
    # Textual draws the edges of its widgets with parts of blocks.
    **dict.fromkeys(range(0x2580, 0x25A0), ord(" ")),
    **str.maketrans(SYMBOLS, "-|++`+++++++>v><~.+^v!#=-:#=*O~#%=/^x"),
    # A plot's dots are in the upper half of their cell, in the lower, or in both.
    **{
        BRAILLE + dots: ord(":" if dots & 0x1B and dots & 0xE4 else "'" if dots & 0x1B else ".")
        for dots in range(256)
    },
}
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


@lru_cache(maxsize=2048)
def cell_width(text: str) -> int:
    text = clean(text)
    if text.isascii() or text.translate(_ASCII).isascii():
        return len(text)
    # Only now, as most reports hold nothing but our own narrow symbols, and start-up time counts.
    from rich.cells import cell_len

    return cell_len(text)


def line_width(line: Iterable[Span]) -> int:
    return sum([cell_width(text) for text, _ in line])


def joined(spans: Iterable[Span]) -> Line:
    """Neighbours of one style become one span."""
    runs = itertools.groupby(spans, lambda span: span[1])
    return [("".join(text for text, _ in run), style) for style, run in runs]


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
    if (spare := width - line_width(line)) >= 0:
        return [(clean(text), style) for text, style in line] + [(" " * spare, "")] * bool(spare)
    fitted: Line = []
    for text, style in line:
        if cell_width(text) >= width:
            return [*fitted, (fit(f"{text}  ", width), style)]
        fitted.append((clean(text), style))
        width -= cell_width(text)
    return fitted


def wrap(text: str, width: int, style: str = "", first: str = "", rest: str = "") -> list[Line]:
    """`first` and `rest` are put before the first line and the later ones."""
    parts = _wrapped(text, max(4, width - len(first)))
    return [[(rest if at else first, "dim"), (part, style)] for at, part in enumerate(parts)]


@lru_cache(maxsize=64)
def _wrapped(text: str, room: int) -> tuple[str, ...]:
    lines, current = [], ""
    for word in clean(text).split(" "):
        if current and cell_width(current) + 1 + cell_width(word) > room:
            lines.append(current)
            current = ""
        current = f"{current} {word}" if current else word
        while cell_width(current) > room:
            lines.append(_head(current, room))
            current = current[len(lines[-1]) :]
    return (*lines, current)


def folded(line: Line, width: int) -> list[Line]:
    """A line that is too long goes on below, between two spans if it can. Nothing is cut."""
    if line_width(line) <= width:
        return [line]
    indent = " " * min(4, width // 4) * (len(line) > 1)
    lines: list[Line] = [[]]
    room = width
    for text, style in line:
        text = clean(text)
        while text.strip() and cell_width(text.rstrip()) > room:
            if len(line) > 1 and cell_width(text.strip()) <= width - len(indent):
                text = text.lstrip()
            else:
                head = _head(text, room) or text[: room >= width - len(indent)]
                lines[-1].append((head, style))
                text = text[len(head) :]
            lines.append([(indent, "")])
            room = width - len(indent)
        text = text if cell_width(text) <= room else text.rstrip()
        lines[-1].append((text, style))
        room -= cell_width(text)
    return lines


def bullet(text: str, width: int, style: str = "") -> list[Line]:
    return wrap(text, width, style, "  - ", "    ")


def labelled(label: Line, text: str, width: int) -> list[Line]:
    """The text is wrapped in the room to the right of its label."""
    indent = " " * line_width(label)
    first, *rest = wrap(text, width, "", indent, indent)
    return [[*label, first[1]], *rest]


def as_text(lines: Iterable[Sequence[Span]], ascii_only: bool = False) -> str:
    text = "".join("".join(clean(part) for part, _ in line).rstrip() + "\n" for line in lines)
    return to_ascii(text) if ascii_only else text
