"""The keys, and what the table's marks mean."""

from gputop_dist.report.shares import LETTERS
from gputop_dist.report.spans import Line, wrap

_KEYS = (
    ("s", "take all stacks now, and show the suspects' beside the majority's"),
    ("S", "the same with native frames, which pauses each rank for a moment"),
    ("c", "show the chosen or the slow rank's profile against the others'"),
    ("d", "write the verdict and all stacks to a file"),
    ("f", "show or fold library frames"),
    ("n", "go to the next suspect"),
    ("↑ ↓ k j", "choose a rank; Home and End go to the first and the last"),
    ("Enter  z", "open or close a folded row; fold or unfold the whole table"),
    ("1-7  Tab", "choose a tab; PgUp, PgDn and the wheel scroll it"),
    ("/  Esc", "filter by ranks (0-2,5), state, host, op or place; clear it"),
    ("< >", "sort by another column"),
    ("space", "pause the screen; in a replay, play or pause"),
    ("← → [ ] g G", "in a replay: move 10 s, 5 min, to the start or the end"),
    ("q", "quit, and leave the last verdict in the terminal"),
)
_MARKS = (
    ("▶", "a rank that the verdict points at"),
    ("97→103", "the oldest pending collective, and the last one issued"),
    ("✓", "the collective has finished"),
    ("TIME", ", ".join(f"{letter} {part}" for part, letter in LETTERS.items())),
    ("~", "inferred, or the whole device's figure"),
    ("-", "unknown: the Why tab gives the reason"),
)


def help_lines(width: int) -> list[Line]:
    lines: list[Line] = []
    for title, rows in (("Keys", _KEYS), ("Marks", _MARKS)):
        lines.append([(title, "head")])
        for key, text in rows:
            first, *rest = wrap(text, width, "", " " * 14, " " * 14)
            lines += [[(f" {key:<13}", "user"), first[1]], *rest]
    return lines
