"""The rank table. Only the rows in sight are made: DataTable is too slow for a large job."""

from textual import events
from textual.content import Content
from textual.message import Message

from gputop_dist.report.spans import Line, clean, line_width
from gputop_dist.report.table import rank_table_of
from gputop_dist.tui.lines import Pane
from gputop_dist.tui.session import Session
from gputop_dist.tui.theme import CHOSEN, role_style


class RankTable(Pane):
    class Clicked(Message):
        def __init__(self, row: int, is_double: bool) -> None:
            super().__init__()
            self.row, self.is_double = row, is_double

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._widths: dict[str, int] = {}
        self._widths_for: object = None
        self._followed: object = None
        self._note: Line = []

    @property
    def top(self) -> int:
        """Its lines are those in sight, so that the heading stays."""
        return 0

    def draw(self) -> None:
        view, state = self.session.shown, self.session.table
        if view is None:
            return
        (width, height), suspects = self.room, view.verdict.suspects
        if (suspects, width, len(state.rows)) != self._widths_for:
            self._widths, self._widths_for = {}, (suspects, width, len(state.rows))
        if height > 1 and self.virtual_size.height == len(state.rows) + 1:
            self._follow(suspects, height - 1)
        else:  # Its height is about to be set.
            height = self.app.size.height
        first = min(self.scroll_offset.y, max(0, len(state.rows) - 1))
        rows = state.rows[first : first + max(1, height - 1)]
        lines, legend = rank_table_of(view, rows, width, self._widths)
        if not rows:
            lines = [[("  No rank matches." if state.needle else "  No ranks yet.", "dim")]]
        elif state.cursor is not None and 0 <= state.cursor - first < len(rows):
            at = state.cursor - first + 1
            lines[at] = [(text, CHOSEN) for text, _ in lines[at]]
        self.show(lines, len(state.rows) + 1)
        notes = [f"filter: {clean(state.needle)}"] * bool(state.needle)
        notes += [f"by {state.sort}"] * (state.sort != "rank")
        if 0 < (count := min(len(rows), self.room.height - 1)) < len(state.rows):
            notes.append(f"rows {first + 1}-{first + count} of {len(state.rows)}")
        note = [*legend, *((f"  {text}", "accent") for text in notes)]
        note = note if legend and line_width(note) < width - 4 else [("  ".join(notes), "accent")]
        if self._note != note:
            styled = ((text, role_style(role, self.app.theme_variables)) for text, role in note)
            self._note, self.border_subtitle = note, Content.assemble(*styled) or None

    def _follow(self, suspects: frozenset[int], count: int) -> None:
        """Scrolls to a cursor that has moved, or to a new suspect. Else the wheel has its way."""
        state = self.session.table
        before, self._followed = (
            self._followed,
            (count, suspects if state.cursor is None else state.cursor),
        )
        if before != self._followed and (suspects or state.cursor is not None):
            wanted = state.row_of(min(suspects)) if state.cursor is None else state.cursor
            first = max(min(self.scroll_offset.y, wanted), wanted - count + 1)
            self.scroll_to(y=first, animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.draw()

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # A double click would select the whole table.
        spot = event.get_content_offset(self)
        if (
            spot
            and spot.y
            and (row := self.scroll_offset.y + spot.y - 1) < len(self.session.table.rows)
        ):
            self.post_message(self.Clicked(row, event.chain == 2))
