"""The one widget: it draws the lines that it is given, and repaints only those that changed."""

from collections.abc import Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gputop_dist.report.spans import STYLES, Line, fit_line, to_ascii

CHOSEN = "chosen"


class Lines(Widget):
    COMPONENT_CLASSES: ClassVar[set[str]] = {*STYLES, CHOSEN}
    ALLOW_SELECT = False

    def __init__(self, name: str, ascii_only: bool) -> None:
        super().__init__(id=name)
        self._ascii_only = ascii_only
        self._roles: dict[str, Style] = {}
        self.lines: Sequence[Line] = ()

    def show(self, lines: Sequence[Line], height: int | None = None) -> None:
        before, self.lines = self.lines, lines
        if height is not None and (
            self.styles.height is None or self.styles.height.value != height
        ):
            self.styles.height = height
        changed = [
            Region(0, y, self.size.width, 1)
            for y in range(max(len(before), len(lines)))
            if before[y : y + 1] != lines[y : y + 1]
        ]
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        line = fit_line(self.lines[y] if y < len(self.lines) else [], width)
        segments = (
            Segment(to_ascii(text) if self._ascii_only else text, self._role(role))
            for text, role in line
        )
        return Strip(segments).adjust_cell_length(width, self._role(""))

    def _role(self, role: str) -> Style:
        if role not in self._roles:
            own = self.get_component_rich_style(role, partial=True) if role else Style()
            self._roles[role] = self.rich_style + own
        return self._roles[role]
