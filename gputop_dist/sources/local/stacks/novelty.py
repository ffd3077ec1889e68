"""When a thread last showed something new. A loop that only goes round soon has nothing to show."""

from collections.abc import Hashable, Sequence

from gputop_dist.model.code import Scope
from gputop_dist.probes.cpython.variables import Progress

_MOST_STATES = 4096


class _Seen:
    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add(self, parts: Sequence[Hashable]) -> bool:
        """Whether any is new. `parts` are a stack's, which may be seen at any depth."""
        fresh = {hash(tuple(parts[: depth + 1])) for depth in range(len(parts))} - self._seen
        is_new = bool(fresh and self._seen)
        self._seen = fresh if len(self._seen) > _MOST_STATES else self._seen | fresh
        return is_new


class Novelty:
    def __init__(self, now: float) -> None:
        self._values, self._positions, self._sure_positions = _Seen(), _Seen(), _Seen()
        self.changed_at = now
        self.advanced_at: float | None = None

    def note_scopes(self, scopes: Sequence[Scope], now: float) -> None:
        if self._values.add([(s.site.function, repr(s.variables)) for s in reversed(scopes)]):
            self.changed_at = now

    def note_loops(self, loops: Sequence[Progress], now: float, counts: bool) -> None:
        """The outermost first."""
        if self._positions.add(loops) and counts:
            self.changed_at = now
        if self._sure_positions.add([loop for loop in loops if loop.runs_to_its_end]) and counts:
            self.advanced_at = now
