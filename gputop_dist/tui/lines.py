"""Draws `report`'s lines through Textual's Line API. They scroll, and can be selected."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from gputop_dist.report.spans import Line, as_text, fit_line
from gputop_dist.tui.session import Session
from gputop_dist.tui.theme import role_style


class Lines(ScrollView, can_focus=False, inherit_bindings=False):
    """A subclass says what its lines are. Only those that changed are painted again."""

    ALLOW_SELECT = True

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()
        self._roles: dict[str, Style] = {}

    @property
    def room(self) -> Size:
        return self.scrollable_content_region.size

    @property
    def top(self) -> int:
        """The index of the line that is drawn first."""
        return self.scroll_offset.y

    @property
    def is_selecting(self) -> bool:
        return False

    def draw(self) -> None:
        raise NotImplementedError

    def show(self, lines: Sequence[Line], height: int | None = None) -> None:
        """`height` is how far it scrolls, where that is not its number of lines."""
        before, self.lines, (width, rows) = self.lines, lines, self.room
        self.virtual_size = Size(0, len(lines) if height is None else height)
        shown = enumerate(range(self.top, self.top + rows))
        changed = [y for y, at in shown if before[at : at + 1] != lines[at : at + 1]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def on_resize(self) -> None:
        self.draw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._roles = {}

    def render_line(self, y: int) -> Strip:
        at, width = self.top + y, self.room.width
        line = fit_line(self.lines[at] if at < len(self.lines) else [], width)
        segments = Segment.simplify(Segment(text, self._role(role)) for text, role in line)
        strip = Strip(segments, width)
        if self.text_selection and (span := self.text_selection.get_span(at)):
            start, end = (
                width if edge < 0 else strip.index_to_cell_position(edge) for edge in span
            )
            style = self.screen.get_component_rich_style("screen--selection") + Style(reverse=True)
            selected = Segment(strip.crop(start, end).text, style)
            strip = Strip.join([strip.crop(0, start), Strip([selected]), strip.crop(end, width)])
        # Marking each segment with its place is slow, and only a selection needs it.
        return strip.apply_offsets(0, at) if self.is_selecting else strip

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        return selection.extract(as_text(self.lines)), "\n"

    def _role(self, role: str) -> Style:
        if role not in self._roles:
            own = role_style(role, self.app.theme_variables)
            self._roles[role] = self.rich_style + own.rich_style
        return self._roles[role]


class Pane(Lines):
    """A part of one job's screen."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    @property
    def is_selecting(self) -> bool:
        return self.session.is_selecting
