"""Where a rank is, for its row: under a framework, the user's line alone says little."""

from gputop_dist.model.profile import Part, Spot
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import STALE_SECONDS, View
from gputop_dist.model.wording import duration, ending
from gputop_dist.report.spans import Line, line_width

_WORDS: dict[Part, str] = {"compile": "compiling", "gpu": "GPU wait", "other": ""}


def where_line(view: View, sample: RankSample, room: int) -> Line:
    """With no room, the least that is worth showing."""
    status, now = view.assessment.statuses[sample.rank], view.snapshot.time
    if sample.exit:
        code = sample.exit.code
        return [("exited" if code is None else _short_ending(code), "")]
    if status.state == "unknown" and now - sample.seen_at > STALE_SECONDS:
        return [(f"last seen {duration(now - sample.seen_at)} ago", "warn")]
    if status.state == "starting" and status.phase:
        return [(status.phase, "accent")]
    if status.place and status.place.outline:
        return place_line(status.place, room)
    stack, call = sample.stack, status.call
    # A stack from before the rank's last move is history, and its last call site is newer.
    current = stack is not None and stack.taken_at >= sample.still_since
    in_stack = status.location if current or not (call and call.site) else None
    style = "user" if in_stack and current else "dim"
    site = in_stack or (call.site if call else None)
    if site is None:
        return [("-", "dim")]
    forms = [[(site.place, style), (f" {site.function}", "" if style == "user" else "dim")]]
    forms.append([(site.place, style)])
    if stack and in_stack and not current and now - stack.taken_at > STALE_SECONDS:
        forms = [[*form, (f" ({duration(now - stack.taken_at)} ago)", "dim")] for form in forms]
    return _fullest(forms, room)


def _short_ending(code: int) -> str:
    return f"status {code}" if code >= 0 else ending(code).removeprefix("was killed by ")


def place_line(spot: Spot, room: int) -> Line:
    """As much as fits. The user's own line is the last to go."""
    inner, site = spot.inner, spot.site
    # The row's own collective says that already.
    is_obvious = spot.part == "communication" and inner is None
    word = "" if is_obvious else _WORDS.get(spot.part, spot.part)
    phase: Line = [(word, "accent"), (" · ", "dim")] if word else []
    forms: list[Line] = []
    if inner:
        place = [(inner.place, "")]
        named = [*phase, *place, (f" {inner.function}", "dim")]
        ending = [(f"  {site.place}", "user")] if site else []
        forms += [[*start, *ending] for start in (named, [*phase, *place], place)]
    if site:
        place = [(site.place, "user")]
        forms += [[*phase, *place, (f" {site.function}", "")], [*phase, *place], place]
    return _fullest(forms, room)


def _fullest(forms: list[Line], room: int) -> Line:
    return next((form for form in forms if line_width(form) <= room), forms[-1] if forms else [])
