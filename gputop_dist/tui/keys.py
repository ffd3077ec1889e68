"""Every key, once: the footer, the help and the command palette all come from this table."""

from typing import NamedTuple

from textual.binding import Binding, BindingType

from gputop_dist.report.shares import FILLS
from gputop_dist.report.spans import Line, labelled
from gputop_dist.tui.details import TABS

FAR = 1 << 40


class Command(NamedTuple):
    label: str
    text: str
    actions: dict[str, str]
    """The app's actions, by their keys."""
    hint: str = ""
    """For the footer."""

    @property
    def action(self) -> str:
        return next(iter(self.actions.values()))


COMMANDS = (
    Command("q", "Quit, and leave the last verdict in the terminal", {"q,f10": "quit"}, "quit"),
    Command("?", "Show or close the help", {"question_mark,h,f1": "help"}, "help"),
    Command("← →", "Move 10 s in the replay", {"right": "seek(10)", "left": "seek(-10)"}, "seek"),
    Command(
        "[ ]",
        "Move 5 min in the replay",
        {"right_square_bracket": "seek(300)", "left_square_bracket": "seek(-300)"},
    ),
    Command(
        "g G", "Go to the replay's start, or its end", {"g": f"seek(-{FAR})", "G": f"seek({FAR})"}
    ),
    Command(
        "e E",
        "Go to the replay's next event, or the one before",
        {"e": "event(1)", "E": "event(-1)"},
        "event",
    ),
    Command("space", "Play or pause the replay", {"space": "play"}, "play"),
    Command(
        "s", "Take all stacks, and show the suspects' beside the rest", {"s": "stacks"}, "stacks"
    ),
    Command("S", "Take native stacks, which pauses each rank for a moment", {"S": "native"}),
    Command("d", "Write the verdict and all stacks to a file", {"d": "dump"}, "dump"),
    Command("n", "Go to the next suspect", {"n": "next_suspect"}, "suspect"),
    Command("Enter", "Open the chosen rank's page, or a folded row", {"enter": "open"}, "rank"),
    Command(
        "/", "Filter by ranks (0-2,5), state, host, op or place", {"slash": "filter"}, "filter"
    ),
    Command("Esc", "Go back, or clear the filter and the choice", {"escape": "back"}),
    Command("Esc", "Go back, and at last to the list of jobs", {"escape": "up"}, "jobs"),
    Command("space", "Pause the screen, or go on", {"space": "pause"}, "pause"),
    Command("c", "Hold the chosen or the slow rank's profile against the rest", {"c": "compare"}),
    Command("f", "Show or fold library frames", {"f": "frames"}),
    Command("w", "Plot the whole watch, or the last samples", {"w": "whole"}),
    Command("m", "Give the table's room to the tab, or give it back", {"m": "enlarge"}),
    Command("z", "Fold or unfold the table", {"z": "fold"}),
    Command(
        "< >",
        "Sort by another column",
        {"greater_than_sign,full_stop,f6": "sort(1)", "less_than_sign,comma": "sort(-1)"},
    ),
    Command(
        "↓ ↑ j k",
        "Choose the next rank, or the one before",
        {"down,j": "move(1)", "up,k": "move(-1)"},
    ),
    Command(
        "Home End",
        "Choose the first rank, or the last",
        {"home": f"move(-{FAR})", "end": f"move({FAR})"},
    ),
    Command(
        f"Tab 1-{len(TABS)}",
        "Show the next tab, or one by its number",
        {"tab": "cycle(1)", "shift+tab": "cycle(-1)"}
        | {str(number): f"tab('{name}')" for number, name in enumerate(TABS, 1)},
    ),
    Command("PgDn PgUp", "Scroll the tab", {"pagedown": "page(1)", "pageup": "page(-1)"}),
    Command("Ctrl-C", "Copy what the mouse has selected, or else quit", {"ctrl+c": "interrupt"}),
)
_MARKS = (
    ("▶", "A rank that the verdict points at"),
    ("97→103", "The oldest pending collective, and the last one issued"),
    ("✓", "The collective has finished"),
    ("TIME", ", ".join(f"{fill} {part}" for part, (fill, _) in FILLS.items())),
    ("~", "Inferred, or the whole device's figure"),
    ("-", "Unknown: the Why tab gives the reason"),
    ("● ◆ !", "In a replay's bar: the moment shown, a new verdict, a new warning"),
)
_LABEL_WIDTH = 11


def bindings() -> list[BindingType]:
    """With priority, a key acts before the next is read, so typing ahead is safe."""
    return [
        Binding(
            keys,
            f"app.{action}",
            command.hint,
            show=bool(command.hint) and not at,
            key_display=command.label.replace(" ", ""),
            priority=True,
        )
        for command in COMMANDS
        for at, (keys, action) in enumerate(command.actions.items())
    ]


def help_lines(commands: list[Command], width: int) -> list[Line]:
    keys = [(command.label, command.text) for command in commands]
    keys.append(("Ctrl-P", "Search the commands, or choose a theme"))
    lines: list[Line] = []
    for title, rows in (("Keys", keys), ("Marks", _MARKS)):
        lines.append([(title, "head")])
        for label, text in rows:
            lines += labelled([(f" {label}".ljust(_LABEL_WIDTH), "user")], text, width)
    return lines
