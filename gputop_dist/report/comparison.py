"""Two runs side by side, as text and as JSON. The JSON's fields are a promise."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from gputop_dist.model.comparison import Comparison, ExtraTime
from gputop_dist.model.hardware import gpus_used
from gputop_dist.model.profile import PARTS
from gputop_dist.model.run_summary import Peak, RunSummary
from gputop_dist.model.view import View
from gputop_dist.model.wording import brief_time, named, size
from gputop_dist.report.background import VERSIONS, settings_of, values_text
from gputop_dist.report.explain.comparison import comparison_text, place_text
from gputop_dist.report.json_values import Json, rounded, site_json
from gputop_dist.report.run_summary import STEP_WORDS, end_text, run_json, span_text
from gputop_dist.report.shares import FILLS, shares_bar
from gputop_dist.report.spans import Line, fit, fit_line, labelled, wrap

_LABEL, _CELL = 20, 22
_PEAKS: dict[Peak, str] = {
    "gpu_memory": "on a GPU",
    "tensors": "in a rank's tensors",
    "rank_memory": "in a rank",
    "workers_memory": "in a rank's workers",
    "host_memory": "on a host",
}
_STYLES = {"slower": "bad", "faster": "good", "same": "bold"}
# A part with less than this of both runs' time gets no row.
_LEAST_SHARE = 0.005
# Launchers and job scripts choose these anew for each run.
_RENDEZVOUS = re.compile(
    r" --(master.(addr|port)|rdzv.(id|endpoint)|main_process_(ip|port))[= ]\S+"
)


class Side(NamedTuple):
    name: str
    view: View
    run: RunSummary


def comparison_lines(a: Side, b: Side, found: Comparison, width: int) -> list[Line]:
    slower = b if found.change == "slower" else a
    ranks = f" on {named(found.ranks)}" if found.ranks else ""
    sections = {
        f"Extra time a step{ranks}": list(_extra_lines(found.extra, slower.run, width)),
        "Time a step, as the mean of all ranks": list(_time_lines(a, b, found)),
        "Most memory": [
            _row(label, a.run.peaks.get(name), b.run.peaks.get(name), size)
            for name, label in _PEAKS.items()
            if name in a.run.peaks or name in b.run.peaks
        ],
        "What differs": list(_difference_lines(a, b, width))
        or [[("  Nothing that was read.", "")]],
    }
    lines = [*wrap(comparison_text(found), width, _STYLES.get(found.change, "warn")), []]
    for letter, side in zip("AB", (a, b), strict=True):
        about = f"{side.name}: {span_text(side.run)}, {end_text(side.view)}"
        lines += labelled([(f"{letter}  ", "head")], about, width)
    for title, body in sections.items():
        lines += [[], [(title, "head")], *body] if body else []
    return lines


def _extra_lines(extra: Sequence[ExtraTime], run: RunSummary, width: int) -> Iterator[Line]:
    for own in extra:
        amount = fit(f"+{brief_time(own.seconds)}", 11, right=True)
        yield from labelled([(f"{amount}  ", "warn")], place_text(own), width)
        if own.site and (text := run.source_lines.get((own.site.file, own.site.line))):
            yield from wrap(text, width, "dim", " " * 15, " " * 15)


def _time_lines(a: Side, b: Side, found: Comparison) -> Iterator[Line]:
    times = [time.whole.mean for time in found.step_times] if found.step_times else None
    yield [(" " * (_LABEL + 2) + fit("A", _CELL) + "B", "dim")]
    if times and found.step_times:
        yield _row(STEP_WORDS[found.step_times[0].basis], times[0], times[1], brief_time)
    for part in (p for p in PARTS if any(own and own[p] >= _LEAST_SHARE for own in found.shares)):
        cells = (
            f"{own[part]:<5.0%}" + (brief_time(own[part] * times[at]) if times else "")
            if own
            else "-"
            for at, own in enumerate(found.shares)
        )
        texts = "".join(fit(cell, _CELL) for cell in cells)
        yield [("  ", ""), FILLS[part], (fit(f" {part}", _LABEL - 1) + texts, "")]
    if all(found.shares):
        longest = max(times or [1.0])
        widths = [round((_CELL - 2) * own / longest) for own in times or (1.0, 1.0)]
        bars = (shares_bar(own, w) for own, w in zip(found.shares, widths, strict=True) if own)
        yield [(" " * (_LABEL + 2), ""), *(span for bar in bars for span in fit_line(bar, _CELL))]
    if a.run.gpu_utilization is not None or b.run.gpu_utilization is not None:
        loads = a.run.gpu_utilization, b.run.gpu_utilization
        yield _row("GPU utilization", *loads, lambda load: f"{load:.0f}%")


def _row(label: str, a: float | None, b: float | None, form: Callable[[float], str]) -> Line:
    cells = "".join(fit("-" if own is None else form(own), _CELL) for own in (a, b))
    change = f"{b / a - 1:+.0%}" if a and b and abs(b / a - 1) >= _LEAST_SHARE else ""
    return [(f"  {fit(label, _LABEL)}{cells}", ""), (change, "dim")]


def _facts(view: View) -> dict[str, str | None]:
    """Return what could make two runs differ. None is unknown, and is no difference."""
    snapshot, settings = view.snapshot, settings_of(view)
    count = sum(bool(sample.settings) for sample in snapshot.ranks)
    hosts = snapshot.hosts_by_name()
    gpus = {gpu.name for s in snapshot.ranks for gpu in gpus_used(hosts.get(s.host), s.gpus)}
    backends = {group.backend for sample in snapshot.ranks[:1] for group in sample.groups}
    facts = {
        "ranks": str(snapshot.job.world_size or ""),
        "hosts": ", ".join(sorted(host.name for host in snapshot.hosts)),
        "GPUs": ", ".join(sorted(gpus)),
        "backends": "+".join(sorted(backends)),
        "command": _RENDEZVOUS.sub("", snapshot.job.command),
        **dict.fromkeys(VERSIONS, ""),
    }
    facts |= {name: values_text(values, count) for name, values in settings.items()}
    return {name: text or None for name, text in facts.items()}


def _differences(a: Side, b: Side) -> list[tuple[str, str | None, str | None]]:
    """A variable that one run lacks is given as None, if that run's variables were read."""
    first, second = _facts(a.view), _facts(b.view)
    were_read = bool(settings_of(a.view) and settings_of(b.view))
    found = []
    for name in {**first, **second}:
        values = first.get(name), second.get(name)
        is_unset = were_read and not (name in first and name in second)
        if values[0] != values[1] and (all(values) or is_unset):
            found.append((name.removeprefix("the "), *values))
    return found


def _changed_words(commands: Sequence[str | None]) -> list[str | None]:
    """Return of each command the words that differ, and one word on either side of them."""
    first, second = ((command or "").split(" ") for command in commands)
    groups = list(SequenceMatcher(None, first, second, autojunk=False).get_grouped_opcodes(1))
    return [
        " … ".join(" ".join(first[group[0][1] : group[-1][2]]) for group in groups),
        " … ".join(" ".join(second[group[0][3] : group[-1][4]]) for group in groups),
    ]


def _difference_lines(a: Side, b: Side, width: int) -> Iterator[Line]:
    for name, *values in _differences(a, b):
        values = _changed_words(values) if name == "command" else values
        yield [(f"  {name}", "")]
        for letter, value in zip("AB", values, strict=True):
            yield from labelled([(f"    {letter}  ", "dim")], value or "not set", width)


def comparison_json(a: Side, b: Side, found: Comparison) -> Json:
    def each(values: Sequence[object]) -> Json:
        return dict(zip("ab", values, strict=True))

    times, is_slower = found.step_times, found.change == "slower"
    shares = [own and {part: round(own[part], 4) for part in PARTS} for own in found.shares]
    return {
        "summary": comparison_text(found),
        "change": found.change,
        "step_seconds": each([round(own.whole.mean, 6) for own in times] if times else [None] * 2),
        "step_basis": times and times[0].basis,
        "ranks": found.ranks if is_slower else (),
        "sites": [
            {
                **(site_json(own.site) or {}),
                "part": own.part,
                "extra_seconds": round(own.seconds, 6),
                "library": site_json(own.inner),
                "in_workers": own.in_workers,
            }
            for own in found.extra
            if own.site and is_slower
        ],
        "time_shares": each(shares),
        "peak_bytes": {
            name: each([a.run.peaks.get(name), b.run.peaks.get(name)]) for name in _PEAKS
        },
        "gpu_utilization_percent": each([rounded(side.run.gpu_utilization) for side in (a, b)]),
        "differences": [{"name": name, **each(values)} for name, *values in _differences(a, b)],
        "runs": each([run_json(a.run), run_json(b.run)]),
    }
