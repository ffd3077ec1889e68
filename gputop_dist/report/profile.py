"""The Profile tab: where the time of some ranks goes, and how far they have come."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.profile import PARTS, Shares, Spot, seconds_by_spot
from gputop_dist.model.view import View
from gputop_dist.model.wording import duration, named
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.flame import flame_graph
from gputop_dist.report.progress import BASES, leading
from gputop_dist.report.shares import legend
from gputop_dist.report.spans import Line, wrap

# More ranks than this change no picture, and would hold up a key.
_MOST_MERGED, _MOST_SEARCHED = 64, 1024
_PEERS_NOTE = (
    "A wait for the GPU may be a wait for other ranks: TORCH_NCCL_ENABLE_TIMING=1 tells them apart."
)


def profile_lines(
    view: View, width: int, chosen: Collection[int] | None, compares: bool, unfold: bool
) -> list[Line]:
    """Of all ranks, unless some are chosen."""
    statuses = view.assessment.statuses
    ranks = statuses.keys() if chosen is None else frozenset(chosen)
    own = _sampled(statuses, list(ranks))
    if not own:
        return wrap(_why_none(view), width, "dim") + _notes(view, own, width)
    others = _sampled(statuses, [r for r in statuses if r not in ranks]) if compares else []
    uses = [status.time_use for status in own if status.time_use]
    who = "All ranks" if chosen is None else named(ranks).capitalize()
    span = f"  last {duration(max(use.seconds for use in uses))}"
    hint = "  c: against the others" * (len(statuses) > 1 and not others)
    heading: Line = [
        (f"{who} against the others" if others else who, "head"),
        (f"{span}, {sum(use.samples for use in uses)} samples{hint}", "dim"),
    ]
    flame = flame_graph(_seconds(own), _seconds(others), width, unfold)
    return [heading, *legend(_mean_shares(own), width), *flame, [], *_notes(view, own, width)]


def _sampled(statuses: Mapping[int, RankStatus], ranks: list[int]) -> list[RankStatus]:
    some = map(statuses.get, ranks[:: len(ranks) // _MOST_SEARCHED + 1])
    found = [status for status in some if status and status.time_shares]
    return found[:: -(-len(found) // _MOST_MERGED)] if found else []


def _mean_shares(statuses: Sequence[RankStatus]) -> Shares:
    found = [status.time_shares for status in statuses if status.time_shares]
    return {part: fmean(shares[part] for shares in found) for part in PARTS}


def _seconds(statuses: Sequence[RankStatus]) -> dict[Spot, float]:
    uses = filter(None, (status.time_use for status in statuses))
    return seconds_by_spot(itertools.chain.from_iterable(use.profiles for use in uses))


def _why_none(view: View) -> str:
    if any(status.time_use for status in view.assessment.statuses.values()):
        return "There are not samples enough yet."
    gaps = (gap for gap in view.snapshot.unavailable if gap.source == "profile")
    return next((f"No profile: {gap_text(g)}" for g in gaps), "There is no profile.")


def _notes(view: View, statuses: Sequence[RankStatus], width: int) -> list[Line]:
    notes, rate = [], view.assessment.rate
    if any(s.gpu_includes_peers and s.time_shares and s.time_shares["gpu"] for s in statuses):
        notes.append(_PEERS_NOTE)
    if rate:
        notes.append(BASES[rate.basis])
    if (found := leading(view.assessment)) and found[1].progress:
        notes.append(f"Progress is read on rank {found[0]}, from {found[1].progress.source}.")
    return [line for note in notes for line in wrap(note, width, "dim")]
