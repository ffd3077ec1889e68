"""Where a rank is, for its row: under a framework, the user's line alone says little."""

from gputop_dist.model.profile import Part, Spot
from gputop_dist.report.spans import Line, line_width

_WORDS: dict[Part, str] = {"compile": "compiling", "gpu": "GPU wait", "other": ""}


def place_line(spot: Spot, room: int) -> Line:
    """As much as fits."""
    inner, site = spot.inner, spot.site
    # The row's own collective says that already.
    is_obvious = spot.part == "communication" and inner is None
    word = "" if is_obvious else _WORDS.get(spot.part, spot.part)
    phase: Line = [(word, "accent"), (" · ", "dim")] if word else []
    forms: list[Line] = []
    if inner:
        place = [(inner.place, "")]
        if site:
            named = [*phase, *place, (f" {inner.function}", "dim")]
            forms += [[*start, (f"  {site.place}", "user")] for start in (named, [*phase, *place])]
        forms += [[*phase, *place], place]
    elif site:
        place = [(site.place, "user")]
        forms += [[*phase, *place, (f" {site.function}", "")], [*phase, *place], place]
    return next((form for form in forms if line_width(form) <= room), forms[-1] if forms else [])
