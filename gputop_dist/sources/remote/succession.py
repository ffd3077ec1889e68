"""Counts a job's attempts where its ranks come back one host at a time, or on other hosts."""

from collections.abc import Sequence

from msgspec.structs import replace

from gputop_dist.sources.remote.merge import Part

_Holder = tuple[str, str, int | None]
"""A host, its life, and a pid."""


class Succession:
    def __init__(self) -> None:
        self.attempt = 0
        self._holders: dict[int, _Holder] = {}
        self._retired: set[_Holder] = set()

    def current(self, parts: Sequence[Part]) -> list[Part]:
        """Without the dead of earlier attempts, which would each fail the new one again."""
        alive: dict[_Holder, int] = {}
        dead: dict[_Holder, int] = {}
        joined: dict[int, _Holder] = {}
        for part in parts:
            for sample in part.snapshot.ranks if part.snapshot else ():
                holder = part.name, part.life, sample.pid or -sample.rank
                if sample.exit:
                    dead[holder] = sample.rank
                elif not part.trouble:
                    alive[holder] = sample.rank
                    # Until it has joined a group, its number may be only a guess.
                    if sample.groups:
                        joined[sample.rank] = holder
        self._retired &= dead.keys()
        before = self._holders | {r: h for h, r in dead.items() if h not in self._retired}
        if any(before.get(rank, holder) not in alive for holder, rank in alive.items()):
            self.attempt += 1
            self._retired, before = set(dead), {}
        self._holders = before | joined
        return [self._without_retired(part) for part in parts] if self._retired else list(parts)

    def _without_retired(self, part: Part) -> Part:
        if part.snapshot is None:
            return part
        ranks = tuple(
            sample
            for sample in part.snapshot.ranks
            if (part.name, part.life, sample.pid or -sample.rank) not in self._retired
        )
        return part._replace(snapshot=replace(part.snapshot, ranks=ranks))
