"""The outputs for where there is no screen."""

import argparse
import contextlib
import math
from collections.abc import Callable, Iterable, Sequence

from gputop_dist.cli.messages import say
from gputop_dist.cli.output import ReaderGone, is_ascii, print_one, wants_stream, write, write_lines
from gputop_dist.model.view import View
from gputop_dist.model.wording import clock
from gputop_dist.monitor.answer import is_an_answer
from gputop_dist.monitor.outputs import Output, broadcast
from gputop_dist.report.progress import progress_facts, progress_of, seconds_left
from gputop_dist.report.spans import Line

_NOTICE_AFTER_SECONDS = 1.5
_QUIET_SECONDS = 60.0
_PROGRESS_SECONDS = 3600.0
_WATCHING = (
    "the job has not been seen to advance yet; watching until it does, or a threshold passes"
)
_SAMPLING = "one rank keeps arriving last; sampling for a few seconds, to see why"


class Printer(Output):
    latest: View | None = None


class FirstAnswer(Printer):
    """Waits for a view that can stand as the one answer."""

    def __init__(self, most_seconds: float = float("inf")) -> None:
        self._most_seconds = most_seconds
        self._began: float | None = None
        self._has_said = False

    def observe(self, view: View) -> None:
        self._began = self._began or view.snapshot.time
        waited, assessment = view.snapshot.time - self._began, view.assessment
        self.latest, self.is_done = view, is_an_answer(view, waited) or waited > self._most_seconds
        if waited > _NOTICE_AFTER_SECONDS and not (
            self.is_done or assessment.settled or self._has_said or assessment.urgent
        ):
            self._has_said = True
            is_moving = assessment.verdict.status == "healthy" and assessment.rate
            say(_SAMPLING if is_moving else _WATCHING)


class JsonLines(Printer):
    def observe(self, view: View) -> None:
        from gputop_dist.report.json_report import json_line

        self.latest = view
        write(json_line(view))


class Changes(Printer):
    """A line for each new verdict, for its cause, for each new warning, and for the time left."""

    def __init__(self, show: Callable[[View, list[Line]], None]) -> None:
        self._show = show
        self._cause = ""
        self._warned_at: dict[object, float] = {}
        self._told_tenth, self._told_at = -1, -math.inf

    def observe(self, view: View) -> None:
        from gputop_dist.report.explain.phrases import gap_text
        from gputop_dist.report.verdict import change_line, warnings_of

        is_new = self.latest is None or self.latest.verdict.identity != view.verdict.identity
        self.latest, now, lines = view, view.snapshot.time, [change_line(view)] if is_new else []
        cause = view.verdict.cause
        if cause and (is_new or cause.id != self._cause):
            stamp = f"{clock(now)}  ", "dim"
            lines.append([stamp, ("CAUSE", "accent"), (f"  {cause.summary} {cause.fix}", "")])
            self._cause = cause.id
        notes: dict[object, str] = {}
        for warning in warnings_of(view):
            notes.setdefault((warning.finding.kind, warning.finding.ranks), warning.whole)
        for gap in view.snapshot.unavailable:
            if gap.source in ("recording", "on-hang", "on-event", "webhook"):
                notes[gap.source] = gap_text(gap)
        # One that comes and goes is said again only after a quiet spell.
        self._warned_at = {k: at for k, at in self._warned_at.items() if now - at <= _QUIET_SECONDS}
        for key, text in notes.items():
            if key not in self._warned_at:
                lines.append([(f"{clock(now)}  ", "dim"), ("WARNING", "warn"), (f"  {text}", "")])
            self._warned_at[key] = now
        self._show(view, lines + self._progress(view))

    def _progress(self, view: View) -> list[Line]:
        """The time left is told once it is known, and then each hour or tenth of the run."""
        now, tenth = view.snapshot.time, int(10 * (progress_of(view).done or 0.0))
        pause = _PROGRESS_SECONDS if tenth == self._told_tenth else _QUIET_SECONDS
        if seconds_left(view) is None or now - self._told_at < pause:
            return []
        self._told_tenth, self._told_at = tenth, now
        facts = ", ".join(progress_facts(view))
        return [[(f"{clock(now)}  ", "dim"), ("PROGRESS", "accent"), (f"  {facts}", "")]]


def print_views(
    views: Iterable[View], options: argparse.Namespace, beside: Sequence[Output] = ()
) -> View | None:
    """As the options ask. Returns the last view."""
    if not wants_stream(options):
        return print_answer(views, FirstAnswer(), options, beside)
    printer: Printer = JsonLines()
    if not options.json:
        printer = Changes(lambda _, lines: write_lines(lines, is_ascii(options)))
    with contextlib.suppress(ReaderGone, KeyboardInterrupt):
        broadcast(views, [*beside, printer])
    return printer.latest


def print_answer(
    views: Iterable[View], chooser: Printer, options: argparse.Namespace, beside: Sequence[Output]
) -> View | None:
    """Prints the one view at which `chooser` stops."""
    broadcast(views, [*beside, chooser])
    if chooser.latest:
        print_one(chooser.latest, options)
    return chooser.latest
