"""How the screen meets its terminal: its own colours by default, and ASCII where that is all."""

from typing import ClassVar

import textual.style
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter
from textual.scrollbar import ScrollBarRender
from textual.theme import Theme

from gputop_dist.report.spans import CALL_STYLES, to_ascii

# Textual's own ANSI themes each assume a dark or a light terminal. This one suits both.
TERMINAL = Theme(
    name="terminal",
    ansi=True,
    primary="ansi_blue",
    secondary="ansi_cyan",
    warning="ansi_yellow",
    error="ansi_red",
    success="ansi_green",
    accent="ansi_magenta",
    **dict.fromkeys(("foreground", "background", "surface", "panel", "boost"), "ansi_default"),  # type: ignore[arg-type]
    variables={
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "border": "ansi_blue",
        "border-blurred": "ansi_bright_black",
        "block-cursor-background": "ansi_default",
        "block-cursor-text-style": "reverse",
        "block-cursor-blurred-text-style": "reverse",
        "footer-key-foreground": "ansi_cyan",
        "scrollbar-background": "ansi_default",
        "scrollbar-background-hover": "ansi_default",
        "scrollbar-background-active": "ansi_default",
    },
)


CHOSEN = "chosen"
_PART_HUES = {
    "data": "yellow",
    "forward": "green",
    "backward": "blue",
    "optimizer": "cyan",
    "communication": "red",
    "gpu": "magenta",
    "checkpoint": "bright_yellow",
    "compile": "bright_blue",
    "gc": "bright_red",
}
# As component classes in CSS, these would be worked out for each widget, and slow the start.
_ROLES = {
    "dim": "dim",
    "bold": "bold",
    "head": "bold",
    "user": "$text-secondary",
    "accent": "$text-accent",
    "good": "$text-success",
    "warn": "$text-warning",
    "bad": "bold $text-error",
    CHOSEN: "reverse",
    # The rest have to differ from each other, which a theme's own colours need not.
    "more": "reverse ansi_red",
    "less": "reverse ansi_blue",
    **{part: f"reverse ansi_{hue}" for part, hue in _PART_HUES.items()},
    **{f"{part}-fill": f"ansi_{hue}" for part, hue in _PART_HUES.items()},
    "other": "reverse dim",
    **{
        role: f"ansi_{hue}"
        for role, hue in zip(
            CALL_STYLES, ("blue", "yellow", "magenta", "green", "red", "cyan"), strict=True
        )
    },
}


def role_style(role: str, variables: dict[str, str]) -> textual.style.Style:
    words = (variables[w[1:]] if w[0] == "$" else w for w in _ROLES.get(role, "").split())
    return textual.style.Style.parse(" ".join(words))


class WholeCells(ScrollBarRender):
    """A part of a cell is drawn in reverse, which needs to know the terminal's background."""

    VERTICAL_BARS: ClassVar[list[str]] = [" "]


class AsciiOnly(LineFilter):
    """It sees every line, so it also covers Textual's own borders and scroll bars."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style) for text, style, _ in segments]
