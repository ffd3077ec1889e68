"""One snapshot, digested rank by rank for the rules that follow."""

from gputop_dist.diagnosis.activity import Activity, settled_main
from gputop_dist.diagnosis.groups import JobGroups
from gputop_dist.diagnosis.ledger import Ledger
from gputop_dist.model.code import Frame, site_of
from gputop_dist.model.hardware import Gpu
from gputop_dist.model.snapshot import RankSample, Snapshot

_STALE_SECONDS = 5.0


class RankView:
    __slots__ = ("activity", "blind", "ledger", "main", "rank", "sample")

    def __init__(self, sample: RankSample, ledger: Ledger, activity: Activity, stale: bool) -> None:
        self.rank = sample.rank
        self.sample = sample
        self.ledger = ledger
        self.activity = activity
        self.main = settled_main(sample)
        self.blind = sample.exit is None and (
            stale or (sample.sight == "none" and sample.torch_loaded and not self.is_stopped)
        )
        """Too little is known of it now to judge it, or others by it."""

    @property
    def is_stopped(self) -> bool:
        return self.sample.process_state in ("stopped", "traced")

    @property
    def stands_still(self) -> bool:
        return self.sample.looks >= 2

    @property
    def location(self) -> Frame | None:
        return site_of(self.main.frames) if self.main else None

    @property
    def stack_is_current(self) -> bool:
        """Whether its stack was taken after the last work that it did."""
        stack = self.sample.stack
        return bool(self.main and stack and stack.taken_at >= self.activity.moved_at - 0.5)


class Scene:
    def __init__(self, snapshot: Snapshot, ranks: dict[int, RankView]) -> None:
        self.snapshot = snapshot
        self.now = snapshot.time
        self.ranks = ranks
        self.hosts = {host.name: host for host in snapshot.hosts}
        self.world_size = max(snapshot.job.world_size or 0, max(ranks, default=-1) + 1)
        self.unseen = tuple(rank for rank in range(self.world_size) if rank not in ranks)

    def gpus_of(self, view: RankView) -> list[Gpu]:
        host = self.hosts.get(view.sample.host)
        found = (host.gpu(use.index) for use in view.sample.gpus) if host else ()
        return [gpu for gpu in found if gpu]


class SceneBuilder:
    """Carries from one snapshot to the next what takes time to learn, or to compute."""

    def __init__(self) -> None:
        self._groups = JobGroups()
        self._views: dict[int, RankView] = {}

    def build(self, snapshot: Snapshot) -> Scene:
        fresh_after = {
            host.name: float("inf") if host.problem else host.seen_at - _STALE_SECONDS
            for host in snapshot.hosts
        }
        if self._regrouped(snapshot):
            self._groups = JobGroups()
        views = {}
        for sample in snapshot.ranks:
            before = self._views.get(sample.rank)
            if before and before.sample.pid != sample.pid:
                before = None
            ledger = before.ledger if before else None
            if ledger is None or not self._is_current(ledger, sample):
                ledger = Ledger(sample, self._groups, snapshot.from_dumps)
            activity = before.activity if before else None
            if activity is None or activity.began != sample.still_since:
                activity = Activity(sample.still_since)
            stale = sample.seen_at < fresh_after.get(sample.host, 0.0)
            view = views[sample.rank] = RankView(sample, ledger, activity, stale)
            if view.stands_still:
                activity.observe(sample, view.main)
        self._views = views
        return Scene(snapshot, views)

    def _regrouped(self, snapshot: Snapshot) -> bool:
        """A destroyed group's name can come back with other members, so start afresh then."""
        for sample in snapshot.ranks:
            before = self._views.get(sample.rank)
            if before is None or before.sample.groups is sample.groups:
                continue
            old, new = before.sample.groups, sample.groups
            if len(old) > len(new) or any(
                (a.name, a.size) != (b.name, b.size) for a, b in zip(old, new, strict=False)
            ):
                return True
        return False

    def _is_current(self, ledger: Ledger, sample: RankSample) -> bool:
        return (
            ledger.index is self._groups
            and ledger.history is sample.history
            and (ledger.views is sample.groups or ledger.views == sample.groups)
        )
