"""What each key does. It knows nothing of Textual."""

import time
from collections.abc import Callable

from gputop_dist.model.view import View
from gputop_dist.monitor.feed import Feed, Seekable
from gputop_dist.report.spans import Line
from gputop_dist.tui.chrome import key_hints
from gputop_dist.tui.saving import save_dump
from gputop_dist.tui.table_state import TableState
from gputop_dist.tui.tabs import TABS, Tabs

_NOTICE_SECONDS = 8.0
_FAR = 1 << 40
_MOVES = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -_FAR, "end": _FAR}
_SEEKS = {"left": -10, "right": 10, "[": -300, "]": 300, "g": -_FAR, "G": _FAR}
_QUESTIONS = {
    "quit": (
        "The job is still running.",
        [("l", "leave it running"), ("s", "stop it"), ("Esc", "stay")],
    ),
    "native": ("Native stacks pause each rank for a moment.", [("y", "go on"), ("Esc", "cancel")]),
}


class Controls:
    def __init__(self, feed: Feed, ascii_only: bool, owns_job: bool) -> None:
        self._feed = feed
        self._replay = feed if isinstance(feed, Seekable) else None
        self._ascii_only = ascii_only
        self._owns_job = owns_job
        self.table, self.tabs = TableState(), Tabs()
        self.latest: View | None = None
        self.shown: View | None = None
        self.page = 1
        self.done = self.stop_job = False
        self._paused = self._typing = self._saving = False
        self._question: str | None = None
        self._notice, self._noticed_at = "", 0.0
        self._actions: dict[str, Callable[[], object]] = {
            **dict.fromkeys(("q", "ctrl+c", "f10"), self._quit),
            **dict.fromkeys(("?", "h", "f1"), self._toggle_help),
            "s": self._compare,
            "S": self._ask_native,
            "c": self._compare_profiles,
            "d": self._dump,
            "f": self._toggle_frames,
            "n": self._next_suspect,
            " ": self._toggle_pause,
            "/": self._begin_typing,
            "escape": self._clear,
            "tab": lambda: self.tabs.cycle(1),
            "shift+tab": lambda: self.tabs.cycle(-1),
            "pagedown": lambda: self.tabs.scroll(self.page),
            "pageup": lambda: self.tabs.scroll(-self.page),
        }

    @property
    def mode(self) -> str:
        if self._replay:
            return "PLAYING" if self._replay.playing else "REPLAY"
        return "PAUSED" if self._paused else ""

    @property
    def _is_live(self) -> bool:
        snapshot = self.latest.snapshot if self.latest else None
        return not (self._replay or (snapshot and (snapshot.from_dumps or snapshot.job.ended)))

    def take(self, view: View) -> None:
        self.latest = view
        if not self._paused or view.answers_request:
            self.shown = view
            self.table.arrange(view)
        if view.answers_request or not self._is_live:
            self._notice = "" if self._notice.endswith("…") else self._notice
            if self._saving:
                self._save()

    def press(self, key: str | None) -> None:
        self._notice = ""
        if key is None:
            return
        if self._question:
            self._answer(key)
        elif self._typing and key != "ctrl+c":
            self._type(key)
        elif key in self._actions:
            self._actions[key]()
        elif key in _MOVES:
            self.table.move(_MOVES[key])
        elif key in "1234567" and len(key) == 1:
            self.tabs.open(TABS[int(key) - 1])
        elif key in _SEEKS and self._replay and self.shown:
            self._replay.seek(self.shown.snapshot.time + _SEEKS[key])
        elif self.shown:
            self._rearrange(key, self.shown)

    def forget_old_notice(self) -> bool:
        old = bool(self._notice) and time.monotonic() - self._noticed_at > _NOTICE_SECONDS
        self._notice = "" if old else self._notice
        return old

    def footer(self, width: int, table_rows: int | None) -> Line:
        table = self.table
        if self._question:
            text, answers = _QUESTIONS[self._question]
            hints = key_hints(answers, 1 << 10)
            return [(f" {text}", "warn"), *hints] if width >= 72 else hints
        if self._typing:
            return [(" filter: ", "bold"), (table.needle, ""), ("█", "dim")]
        if self._notice:
            return [(f" {self._notice}", "bold")]
        states = [f"filter: {table.needle}"] * bool(table.needle)
        states += [f"by {table.sort}"] * (table.sort != "rank")
        if table_rows is not None and len(table.rows) > table_rows:
            states.append(f"rows {table.top + 1}-{table.top + table_rows} of {len(table.rows)}")
        state = "".join(f" {text} " for text in states)
        keys = [("s", "stacks"), ("d", "dump"), ("n", "next suspect"), ("/", "filter")]
        keys += [("space", "pause"), ("<>", "sort"), ("f", "frames")]
        if self._replay:
            keys = [("←→", "seek"), ("space", "play"), ("g", "start"), *keys[:4]]
        keys += [("?", "help"), ("q", "quit")]
        return [*key_hints(keys, width - len(state)), (state, "accent")]

    def _say(self, text: str) -> None:
        self._notice, self._noticed_at = text, time.monotonic()

    def _rearrange(self, key: str, view: View) -> None:
        if key in ("<", ">", ",", ".", "f6"):
            self.table.cycle_sort(-1 if key in "<," else 1)
        elif key == "enter":
            self.table.toggle_row()
        elif key == "z":
            self.table.toggle_folding(view)
        else:
            return
        self.table.arrange(view)

    def _begin_typing(self) -> None:
        self._typing = True

    def _type(self, key: str) -> None:
        self._typing = key not in ("enter", "escape")
        if key in ("backspace", "escape"):
            self.table.needle = self.table.needle[:-1] if key == "backspace" else ""
        elif len(key) == 1:
            self.table.needle += key
        if self.shown:
            self.table.arrange(self.shown)

    def _clear(self) -> None:
        if self.tabs.helping or self.tabs.comparing:
            self.tabs.open(self.tabs.current)
        else:
            self._type("escape")
            self.table.choose_none()

    def _quit(self) -> None:
        if self.tabs.helping:
            self.tabs.helping = False
        elif self._owns_job and self._is_live:
            self._question = "quit"
        else:
            self.done = True

    def _answer(self, key: str) -> None:
        question, self._question = self._question, None
        if question == "quit" and key in ("l", "s"):
            self.done, self.stop_job = True, key == "s"
        elif question == "native" and key == "y":
            self.tabs.unfold = True
            self._compare(native=True)

    def _toggle_help(self) -> None:
        self.tabs.helping = not self.tabs.helping

    def _toggle_frames(self) -> None:
        self.tabs.unfold = not self.tabs.unfold

    def _next_suspect(self) -> None:
        if not self.table.next_suspect():
            self._say("The verdict points at no rank in the table.")

    def _toggle_pause(self) -> None:
        if self._replay:
            self._replay.play(not self._replay.playing)
            return
        self._paused = not self._paused
        if self.latest and not self._paused:
            self.shown = self.latest
            self.table.arrange(self.latest)

    def _ask_native(self) -> None:
        if self._is_live:
            self._question = "native"
        else:
            self._say("Native stacks need a job that is running.")

    def _compare(self, native: bool = False) -> None:
        self.tabs.open("Stacks")
        self.tabs.comparing = True
        if self._is_live:
            self._feed.request_stacks(native)
            self._say("Taking stacks…")

    def _compare_profiles(self) -> None:
        was_on = self.tabs.current == "Profile" and self.tabs.comparing
        self.tabs.open("Profile")
        self.tabs.comparing = not was_on

    def _dump(self) -> None:
        self._saving = True
        if self._is_live and not self._paused:
            self._feed.request_stacks()
            self._say("Taking stacks…")
        else:
            self._save()

    def _save(self) -> None:
        self._saving = False
        if self.shown:
            self._say(save_dump(self.shown, self._ascii_only))
