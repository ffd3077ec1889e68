"""How many bytes a healthy job's recording may take, however many collectives it makes."""

# Under 5 MB an hour for 8 ranks. Fewer get as much, as hosts and GPUs take room too.
_BYTES_A_RANK_AND_SECOND, _LEAST_RANKS = 4.5e6 / 8 / 3600, 8
_SAVED_SECONDS = 30.0


class Allowance:
    """Once it is spent it has to fill again, so that full samples come in runs."""

    def __init__(self) -> None:
        self._seconds = _SAVED_SECONDS
        self._last: float | None = None
        self.is_spent = False

    def spend(self, size: int, time: float, ranks: int) -> None:
        earned = 0.0 if self._last is None else max(0.0, time - self._last)
        cost = size / (_BYTES_A_RANK_AND_SECOND * max(ranks, _LEAST_RANKS))
        self._seconds = min(max(self._seconds + earned - cost, -_SAVED_SECONDS), _SAVED_SECONDS)
        self._last = time
        self.is_spent = self._seconds < (_SAVED_SECONDS if self.is_spent else 0.0)
