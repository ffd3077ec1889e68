"""The detail pane: which tab is open, how far it is scrolled, and its lines."""

from collections.abc import Callable

from gputop_dist.model.view import View
from gputop_dist.model.wording import clock
from gputop_dist.report.grid import collective_grid
from gputop_dist.report.profile import profile_lines
from gputop_dist.report.resources import resource_lines
from gputop_dist.report.rows import Row
from gputop_dist.report.spans import Line, wrap
from gputop_dist.report.stacks import side_by_side, stack_tree
from gputop_dist.report.verdict import explanation_lines, status_style, title
from gputop_dist.report.waits import wait_lines
from gputop_dist.tui.help import help_lines

TABS = ("Stacks", "Collectives", "Waits", "Resources", "Log", "Why", "Profile")
_LEAST_SPARE = 8


class Tabs:
    def __init__(self) -> None:
        self.current = TABS[0]
        self.helping = False
        self.comparing = False
        self.unfold = False
        self._tops: dict[str, int | None] = {"Log": None}
        """None follows the end."""
        self._cached: tuple[View | None, object, list[Line]] = None, None, []
        self._last_top = 0

    @property
    def _name(self) -> str:
        return "Help" if self.helping else self.current

    def open(self, name: str) -> None:
        self.current, self.helping, self.comparing = name, False, False

    def cycle(self, by: int) -> None:
        self.open(TABS[(TABS.index(self.current) + by) % len(TABS)])

    def scroll(self, by: int) -> None:
        top = self._tops.get(self._name, 0)
        top = max(0, min(self._last_top, (self._last_top if top is None else top) + by))
        self._tops[self._name] = None if self._name == "Log" and top == self._last_top else top

    def window(
        self, view: View, chosen: Row | None, width: int, height: int
    ) -> tuple[list[Line], str]:
        """The visible lines, and a note of how many are not."""
        by_rank = self.comparing or self._name in ("Collectives", "Resources", "Profile")
        key = (
            self._name,
            width,
            height,
            self.comparing,
            self.unfold,
            by_rank and chosen and chosen.key,
        )
        if self._cached[0] is not view or self._cached[1] != key:
            lines = self._lines(view, chosen, width)
            if self._name == "Stacks":
                lines = _with_room_used(lines, view, width, height)
            self._cached = view, key, lines
        lines = self._cached[2]
        self._last_top = max(0, len(lines) - height)
        wanted = self._tops.get(self._name, 0)
        top = self._last_top if wanted is None else min(wanted, self._last_top)
        hidden = [f"↑{top}"] * bool(top) + [f"↓{self._last_top - top}"] * (top < self._last_top)
        return lines[top : top + height], "".join(f" {part}" for part in hidden)

    def _lines(self, view: View, chosen: Row | None, width: int) -> list[Line]:
        sample = chosen.samples[0] if chosen else None
        if self.helping:
            return help_lines(width)
        if self.current == "Stacks":
            ranks = [s.rank for s in chosen.samples] if chosen else _suspects(view)
            if self.comparing and ranks:
                return side_by_side(view, width, self.unfold, frozenset(ranks))
            return stack_tree(view, width, self.unfold)
        if self.current == "Collectives":
            return collective_grid(view, width, sample.rank if sample else None)
        if self.current == "Waits":
            return wait_lines(view)
        if self.current == "Resources":
            return resource_lines(view, width, sample.host if sample else None)
        if self.current == "Profile":
            some = [s.rank for s in chosen.samples] if chosen else None
            some = some or (_slow_ones(view) if self.comparing else None)
            return profile_lines(view, width, some, self.comparing, self.unfold)
        if self.current == "Log":
            return _log(view, width) or _changes(view, width)
        lines = wrap(view.explanation.summary, width, "bold") + explanation_lines(view, width)
        return lines + _changes(view, width) if view.log else lines


def _with_room_used(lines: list[Line], view: View, width: int, height: int) -> list[Line]:
    """A tall terminal shows what the other tabs have below the stacks, as far as it fits."""
    parts: list[Callable[[], list[Line]]] = [
        lambda: explanation_lines(view, width),
        lambda: collective_grid(view, width) if view.snapshot.ranks else [],
    ]
    for part in parts:
        if height - len(lines) > _LEAST_SPARE and 0 < len(more := part()) < height - len(lines):
            lines = [*lines, [], *more]
    return lines


def _log(view: View, width: int) -> list[Line]:
    pieces = (text[at : at + width] for text in view.log for at in range(0, len(text) or 1, width))
    return [[(piece, "")] for piece in pieces]


def _suspects(view: View) -> tuple[int, ...]:
    """Where no side can be blamed, the smallest is still the one to hold against the rest."""
    verdict = view.verdict
    return verdict.ranks or min((side.ranks for side in verdict.sides), key=len, default=())


def _slow_ones(view: View) -> list[int]:
    """Those that a warning or the verdict singles out, or else the first."""
    statuses = view.assessment.statuses
    named = (*(finding.ranks for finding in view.assessment.findings), _suspects(view))
    return list(next((r for r in named if 0 < len(r) < len(statuses)), list(statuses)[:1]))


def _changes(view: View, width: int) -> list[Line]:
    lines: list[Line] = [[("Verdicts so far", "head")]]
    for event in view.events:
        name = title(event)
        indent = " " * (12 + len(name))
        first, *rest = wrap(event.summary, width, "", indent, indent)
        start = [(f"{clock(event.time)}  ", "dim"), (f"{name}  ", status_style(event))]
        lines += [[*start, first[1]], *rest]
    return lines
