"""Encodes a recording's samples. A job can hold a value for which the format has no room."""

import contextlib

import msgspec
from msgspec.structs import replace

from gputop_dist.model.snapshot import RankSample, Snapshot
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.wording import named
from gputop_dist.sources.recording.format.encoder import Encoder

UNFIT = msgspec.MsgspecError, ValueError, OverflowError, TypeError
"""What such a value raises. The stream is of no use after that."""
# The parts that a rank's sample can do without, each with its empty value, the least missed first.
_PARTS: dict[str, object] = {"progress": None, "profile": None, "stacks": (), "history": ()}


class SampleEncoder:
    """One stream, which begins with a key sample and leaves out what did not fit in that."""

    def __init__(self, first: Snapshot | None = None) -> None:
        """`first` is given if an earlier stream has failed on it."""
        self._encoder = Encoder()
        ranks = first.ranks if first else ()
        found = ((sample.rank, _unfit_parts(first, sample)) for sample in ranks if first)
        self._left_out = {rank: parts for rank, parts in found if parts}

    def encode(self, snapshot: Snapshot, is_whole: bool) -> bytes:
        if self._left_out:
            ranks = (replace(s, **self._left_out.get(s.rank, {})) for s in snapshot.ranks)
            snapshot = replace(
                snapshot, ranks=tuple(ranks), unavailable=(*snapshot.unavailable, self._gap())
            )
        return self._encoder.encode(snapshot, is_whole)

    def _gap(self) -> Unavailable:
        parts = " and ".join(p for p in _PARTS if any(p in own for own in self._left_out.values()))
        reason = f"the {parts} of {named(self._left_out)} could not be recorded"
        return Unavailable("recording", reason, "attach to the job itself for those")


def _unfit_parts(snapshot: Snapshot, sample: RankSample) -> dict[str, object]:
    def fits(**changes: object) -> bool:
        alone = replace(snapshot, ranks=(replace(sample, **changes),))
        with contextlib.suppress(*UNFIT):
            return bool(Encoder().encode(alone))
        return False

    if fits() or not fits(**_PARTS):
        return {}
    others = {part: {p: empty for p, empty in _PARTS.items() if p != part} for part in _PARTS}
    return {part: empty for part, empty in _PARTS.items() if not fits(**others[part])}
