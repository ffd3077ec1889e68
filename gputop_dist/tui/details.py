"""The panes that scroll: one for each tab, a rank's page, and the help."""

from collections.abc import Callable

from textual.geometry import Size

from gputop_dist.model.view import View
from gputop_dist.report.grid import collective_grid
from gputop_dist.report.profile import profile_lines
from gputop_dist.report.rank_page import rank_heading, rank_page
from gputop_dist.report.resources import resource_lines
from gputop_dist.report.rows import MOST_UNFOLDED, singled_out
from gputop_dist.report.spans import Line, folded, wrap
from gputop_dist.report.stacks import side_by_side, stack_tree
from gputop_dist.report.timeline import timeline
from gputop_dist.report.verdict import cause_lines, change_lines, explanation_lines
from gputop_dist.report.waits import wait_lines
from gputop_dist.tui.lines import Pane
from gputop_dist.tui.session import Session

Maker = Callable[[View, Session, Size], list[Line]]
_LEAST_SPARE = 6
_ROOM_FOR_STACKS, _ROOM_FOR_BOTH = 7, 17


class Detail(Pane):
    """Its lines are made only while it is in sight, and only when what they rest on changes."""

    def __init__(self, session: Session, make: Maker, follows_end: bool = False) -> None:
        super().__init__(session)
        self._make, self._follows_end = make, follows_end
        self._made_of: View | None = None
        self._made_for: object = None

    def draw(self) -> None:
        self.draw_for(self.room)

    def draw_for(self, room: Size) -> None:
        session, row = self.session, self.session.table.chosen
        wanted = room, row and row.key, session.compares, session.unfolds, session.plots_whole
        view = session.shown
        if view is None or not room.area or (view is self._made_of and wanted == self._made_for):
            return
        self._made_of, self._made_for = view, wanted
        follows = self._follows_end and self.is_vertical_scroll_end
        lines = self._make(view, session, room)
        self.show([part for line in lines for part in folded(line, room.width)])
        if follows:
            self.scroll_to(y=self.max_scroll_y, animate=False, force=True)

    def on_show(self) -> None:
        self.draw()

    def on_hide(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A view of a large job is too big to keep."""
        self._made_of = None


def _chosen_ranks(session: Session) -> list[int] | None:
    row = session.table.chosen
    return [sample.rank for sample in row.samples] if row else None


def _chosen_rank(session: Session) -> int | None:
    return session.chosen.rank if session.chosen else None


def _summary(view: View, session: Session, room: Size) -> list[Line]:
    """While all is well, the plots say more than the stacks."""
    if view.verdict.status != "healthy" or session.compares or session.unfolds:
        return _stacks(view, session, room)
    height = room.height - _ROOM_FOR_STACKS * (room.height >= _ROOM_FOR_BOTH)
    plots = session.plots.lines(session.plots_whole, room.width, height)
    return [*plots, *_stacks(view, session, Size(room.width, room.height - len(plots)))]


def _stacks(view: View, session: Session, room: Size) -> list[Line]:
    """A tall terminal shows what other tabs have below the stacks, as far as it fits."""
    width, verdict, samples = room.width, view.verdict, view.snapshot.ranks
    if session.compares and (apart := _chosen_ranks(session) or singled_out(view)):
        lines = side_by_side(view, width, session.unfolds, frozenset(apart))
    else:
        lines = stack_tree(view, width, session.unfolds)
    parts: list[Callable[[], list[Line]]] = [lambda: explanation_lines(view, width)]
    # A timeline that moves would double the screen's CPU, so that one has to be asked for.
    if verdict.suspects and len(samples) <= MOST_UNFOLDED and any(s.history for s in samples):
        parts.insert(0, lambda: timeline(view, width, None))
    for part in parts:
        spare = room.height - len(lines)
        if spare > _LEAST_SPARE and 0 < len(more := part()) < spare:
            lines = [*lines, [], *more]
    return lines


def _collectives(view: View, session: Session, room: Size) -> list[Line]:
    return collective_grid(view, room.width, _chosen_rank(session))


def _waits(view: View, session: Session, room: Size) -> list[Line]:
    return wait_lines(view)


def _resources(view: View, session: Session, room: Size) -> list[Line]:
    return resource_lines(view, *room, session.chosen, session.plots_whole)


def _log(view: View, session: Session, room: Size) -> list[Line]:
    return [[(text, "")] for text in view.log] or change_lines(view, room.width)


def _why(view: View, session: Session, room: Size) -> list[Line]:
    lines = wrap(view.explanation.summary, room.width, "bold")
    lines += cause_lines(view.verdict.cause, room.width) + explanation_lines(view, room.width)
    return lines + change_lines(view, room.width) if view.log else lines


def _profile(view: View, session: Session, room: Size) -> list[Line]:
    ranks = _chosen_ranks(session)
    if ranks is None and session.compares:
        ranks = list(singled_out(view) or [sample.rank for sample in view.snapshot.ranks[:1]])
    return profile_lines(view, room.width, ranks, session.compares, session.unfolds)


def _timeline(view: View, session: Session, room: Size) -> list[Line]:
    return timeline(view, room.width, _chosen_rank(session))


def chosen_rank_page(view: View, session: Session, room: Size) -> list[Line]:
    if (sample := session.chosen) is None:
        return [[("No rank is chosen.", "dim")]]
    page = rank_page(view, sample, room.width, session.unfolds, session.plots_whole)
    return [rank_heading(view, sample), *page]


TABS: dict[str, Maker] = {
    "Summary": _summary,
    "Collectives": _collectives,
    "Waits": _waits,
    "Resources": _resources,
    "Log": _log,
    "Why": _why,
    "Profile": _profile,
    "Timeline": _timeline,
}
