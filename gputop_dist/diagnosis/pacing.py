"""Why a job that moves is slow: one straggler, a rotating one, or the communication itself."""

import itertools
import operator
import statistics
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.diagnosis.arrivals import Arrivals, Gathering
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.code import Frame, site_of
from gputop_dist.model.collectives import Collective
from gputop_dist.model.verdict import Finding
from gputop_dist.model.wording import duration

_MOST_RANKS = 1024
_WINDOW_SECONDS = 30.0
_LEAST_KEPT, _MOST_KEPT = 100, 20_000
_REVIEW_SECONDS = 3.0
# Jitter alone can give one rank 60% of the waiting.
_LEAST_GATHERINGS, _LEAST_SECONDS, _LEAST_TIMES_LAST = 30, 5.0, 10
_STRAGGLERS_PART, _STRAGGLERS_COST = 0.8, 0.2
_ROTATING_COST = 0.35
_COMMUNICATION_SHARE = 0.6
_LEAST_LOOKS, _LEAST_STACKS = 10, 3
# A checkpoint or an evaluation is a pause, not a pace.
_PAUSES_LEFT_OUT = 3


class Pace(NamedTuple):
    wait_shares: dict[int, float]
    steps_per_second: float | None = None
    findings: tuple[Finding, ...] = ()


class Pacing:
    def __init__(self) -> None:
        self._arrivals = Arrivals()
        self._gatherings: deque[Gathering] = deque()
        self._inside: deque[float] = deque(maxlen=30)
        """At each look, the share of ranks that were idle inside a gloo collective."""
        self._sites: dict[int, deque[tuple[float, Frame]]] = {}
        self._pace = Pace({})
        self._reviewed_at = 0.0

    def update(self, scene: Scene) -> Pace:
        views = list(scene.ranks.values())
        if not views:
            return self._pace
        if len(views) <= _MOST_RANKS:
            self._gatherings.extend(self._arrivals.gatherings(scene))
            self._note_looks(views)
        if scene.now - self._reviewed_at >= _REVIEW_SECONDS:
            self._reviewed_at = scene.now
            self._forget_old(len(views))
            shares, findings = self._review(scene)
            self._pace = Pace(shares, steps_per_second(views[0].ledger.history), findings)
        return self._pace

    def _note_looks(self, views: Sequence[RankView]) -> None:
        if not any(view.stands_still for view in views):
            self._inside.append(sum(map(_idles_in_gloo, views)) / len(views))
        for view in views:
            stack, main = view.sample.stack, view.sample.main_thread
            if stack and main and main.confirmed and not main.call:
                seen = self._sites.setdefault(view.rank, deque(maxlen=15))
                if (site := site_of(main.frames)) and (not seen or seen[-1][0] != stack.taken_at):
                    seen.append((stack.taken_at, site))

    def _forget_old(self, rank_count: int) -> None:
        kept = self._gatherings
        most = max(_LEAST_KEPT, _MOST_KEPT // rank_count)
        while len(kept) > most * max(1, rank_count // len(kept[0].spans) if kept else 1) or (
            len(kept) > _LEAST_KEPT and kept[-1].time - kept[0].time > _WINDOW_SECONDS
        ):
            # Thinning keeps the window long on a job with thousands of calls a second.
            if kept[-1].time - kept[0].time <= _WINDOW_SECONDS:
                kept = self._gatherings = deque(itertools.islice(kept, 0, None, 3))
            else:
                kept.popleft()

    def _review(self, scene: Scene) -> tuple[dict[int, float], tuple[Finding, ...]]:
        gatherings = sorted(self._gatherings, key=lambda g: max(g.waits.values(), default=0.0))
        gatherings = gatherings[:-_PAUSES_LEFT_OUT]
        waited: dict[int, float] = {}
        watched: dict[int, float] = {}
        caused: dict[int, float] = {}
        for gathering in gatherings:
            for rank, span in gathering.spans.items():
                watched[rank] = watched.get(rank, 0.0) + span
            for rank, wait in gathering.waits.items():
                waited[rank] = waited.get(rank, 0.0) + wait
            caused[gathering.last] = caused.get(gathering.last, 0.0) + sum(gathering.waits.values())
        shares = {r: min(1.0, waited.get(r, 0.0) / span) for r, span in watched.items() if span > 0}
        times = [gathering.time for gathering in gatherings]
        if len(times) < _LEAST_GATHERINGS or max(times) - min(times) < _LEAST_SECONDS or not shares:
            return shares, ()
        finding = self._straggler(scene, gatherings, caused, watched) or self._communication(
            gatherings, shares, sum(watched.values())
        )
        return shares, (finding,) if finding else ()

    def _straggler(
        self,
        scene: Scene,
        gatherings: Sequence[Gathering],
        caused: dict[int, float],
        watched: dict[int, float],
    ) -> Finding | None:
        # In a pipeline some stage is always last, and the waits in send and recv are not timed.
        if any(map(_sends, scene.ranks.values())):
            return None
        rank = max(caused, key=caused.__getitem__)
        others_time = sum(watched.values()) - watched.get(rank, 0.0)
        total = sum(caused.values())
        lags = [max(g.waits.values()) for g in gatherings if g.last == rank and g.waits]
        if others_time <= 0 or not lags:
            return None
        if caused[rank] <= _STRAGGLERS_PART * total:
            cost = total / sum(watched.values())
            summary = (
                f"Ranks spend {cost:.0%} of their time waiting for whichever is last, and no one "
                "rank is: look for uneven batches, data loading or garbage collection."
            )
            return Finding("rotating_straggler", (), summary) if cost > _ROTATING_COST else None
        cost = caused[rank] / others_time
        if len(lags) < _LEAST_TIMES_LAST or cost <= _STRAGGLERS_COST:
            return None
        lag = statistics.median(lags)
        if lag <= 2 * max((host.clock_error for host in scene.hosts.values()), default=0.0):
            return None
        late = duration(lag) if lag >= 1 else f"{lag * 1e3:.3g} ms"
        summary = (
            f"Rank {rank} keeps arriving last, by {late}, "
            f"which costs the others {cost:.0%} of their time."
        )
        began = min(gathering.time for gathering in gatherings)
        sites = Counter(site for taken_at, site in self._sites.get(rank, ()) if taken_at > began)
        if sites.total() >= _LEAST_STACKS:
            site = sites.most_common(1)[0][0]
            summary += f" It is most often seen at {site.place} in {site.function}."
        return Finding("straggler", (rank,), summary)

    def _communication(
        self, gatherings: Sequence[Gathering], shares: dict[int, float], watched: float
    ) -> Finding | None:
        share = sum(g.transfer * len(g.spans) for g in gatherings) / watched
        if not share and len(self._inside) >= _LEAST_LOOKS:
            share = statistics.fmean(self._inside) - statistics.fmean(shares.values())
        if share < _COMMUNICATION_SHARE:
            return None
        summary = (
            f"All ranks spend about {min(share, 1.0):.0%} of their time inside collectives: use "
            "larger batches, gradient accumulation or a faster link, and run `gputop-dist doctor`."
        )
        return Finding("communication_bound", (), summary)


def _idles_in_gloo(view: RankView) -> bool:
    effort, pending = view.sample.effort, view.ledger.pending
    computing = effort is not None and effort.cpu > effort.seconds / 2
    return bool(pending) and pending[-1].operation.backend == "gloo" and not computing


def _sends(view: RankView) -> bool:
    return any(group.p2p_count for group in view.sample.groups) or any(
        entry.operation.is_p2p for entry in view.ledger.history[-64:]
    )


def steps_per_second(history: Sequence[Collective]) -> float | None:
    """A step is one backward pass, or else one round of the repeating pattern of calls."""
    history = history[-256:]
    counts = Counter(entry.operation for entry in history if entry.operation.from_backward)
    recurring = [operation for operation, count in counts.items() if count >= 3]
    if recurring:
        marker = min(recurring, key=counts.__getitem__)
        marks = [at for at, entry in enumerate(history) if entry.operation == marker]
    else:
        marks = list(range(len(history) - 1, -1, -(_period(history) or len(history) + 1)))[::-1]
    steps = [
        history[later].created - history[earlier].created
        for earlier, later in itertools.pairwise(marks[-40:])
        if history[later].id - history[earlier].id == later - earlier
    ]
    return len(steps) / sum(steps) if len(steps) >= 2 and sum(steps) > 0 else None


def _period(history: Sequence[Collective]) -> int | None:
    keys = [hash((e.operation.group, e.operation.op, e.operation.path)) for e in history[-160:]]
    for period in range(1, len(keys) // 3 + 1):
        if sum(map(operator.eq, keys, keys[period:])) >= 0.95 * (len(keys) - period):
            return period
    return None
