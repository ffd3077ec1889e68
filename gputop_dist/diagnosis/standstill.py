"""No rank is in a collective, and nothing moves."""

from gputop_dist.diagnosis.absence import is_glimpsed, is_working
from gputop_dist.diagnosis.causes import cause_of
from gputop_dist.diagnosis.fault import Fault, Patience, at
from gputop_dist.diagnosis.hardware import hardware_evidence, is_drawing_little
from gputop_dist.diagnosis.scene import Scene
from gputop_dist.diagnosis.startup import phase_of
from gputop_dist.model.wording import named

# With nobody waiting, the last collective's date says nothing of the work that was done since.
_LEAST_WATCH_SECONDS = 3.0


def standstill(scene: Scene) -> Fault | None:
    views = [view for view in scene.ranks.values() if not view.sample.exit]
    if not views or any(view.blind or is_working(view) for view in views):
        return None
    causes = {view.rank: cause_of(view) for view in views}
    since = max(view.activity.moved_at for view in views)
    # Those that wait for their GPUs may be waiting for the others, in a CUDA graph.
    stuck = [view for view in views if causes[view.rank].name != "device"] or views
    # So may those in a wait of torch's that no group accounts for, such as an RPC's.
    stuck = [v for v in stuck if v.is_stopped or not (v.main and v.main.call)] or stuck
    stuck = [view for view in stuck if causes[view.rank].name != "poll"] or stuck
    cause = causes[stuck[0].rank]
    doubt = "ranks that are out of sight may be working" if scene.unseen else ""
    if cause.name == "device":
        draws = [is_drawing_little(gpu) for view in stuck for gpu in scene.gpus_of(view)]
        if False in draws:
            return None
        if not draws or None in draws:
            doubt = "without power figures a long kernel or a CUDA graph looks the same"
    elif cause.name in ("stopped", "debugger", "loader"):
        doubt = ""
    ranks = tuple(view.rank for view in stuck)
    alike = [r for r in ranks if (causes[r].state, causes[r].site) == (cause.state, cause.site)]
    state = f"{named(alike, 'is', 'are')} {cause.state}{at(cause.site)}"
    evidence, steps = hardware_evidence(scene, stuck, with_traps=True)
    patience = cause.patience
    if patience is Patience.STALL and scene.world_size > 1 and all(map(phase_of, views)):
        patience = Patience.SLOW
    least_watch = 0.0 if patience is Patience.AT_ONCE else _LEAST_WATCH_SECONDS
    return Fault(
        kind="unknown" if doubt else "no_progress",
        summary=f"{state}, but {doubt}" if doubt else f"nothing moves: {state}",
        since=since,
        seen_until=min(view.sample.seen_at for view in views),
        patience=Patience.ENDLESS if doubt else patience,
        ranks=() if doubt else ranks,
        sites=tuple(site for view in stuck[:6] for site in causes[view.rank].sites),
        evidence=("No rank waits in a collective, and no thread or child is working.", *evidence),
        next_steps=(*steps, cause.next_step),
        glimpsed=any(
            view.activity.watched < least_watch or is_glimpsed(view, causes[view.rank])
            for view in views
        ),
    )
