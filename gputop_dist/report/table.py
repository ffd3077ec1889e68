"""The rank table's cells, and which columns fit."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.hardware import Gpu, Host
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View
from gputop_dist.model.wording import duration, ending, rank_list, size, size_of_limit
from gputop_dist.report.memory_bar import memory_bar
from gputop_dist.report.place import place_line
from gputop_dist.report.rows import Row
from gputop_dist.report.shares import bar_text, coloured
from gputop_dist.report.spans import Line, Span, cell_width, fit, fit_line, sparkline

_DASH: Span = ("-", "dim")
_BAR, _MOVING_BAR_IMPORTANCE = "bar", 12
_STALE_SECONDS = 5.0
_LEAST_WHERE, _FRAMEWORK_WHERE = 14, 48
_SPARK_WIDTH, _BAR_WIDTH = 10, 12
_FIGURES_FROM = 64
_STATE_STYLES = {
    **dict.fromkeys(("diverged", "stalled", "stopped"), "bad"),
    "running": "good",
    "waiting": "warn",
    "starting": "accent",
}


class Column(NamedTuple):
    title: str
    least: int
    most: int
    importance: int
    """The least important give way first."""
    right: bool = False


_COLUMNS = (
    Column("RANK", 4, 16, 99),
    Column("HOST", 4, 18, 6),
    Column("PID", 3, 8, 1, right=True),
    Column("STATE", 8, 9, 98),
    Column("GROUP", 5, 14, 3),
    Column("SEQ", 4, 15, 10, right=True),
    Column("COLLECTIVE", 10, 24, 11),
    Column("FOR", 5, 6, 7, right=True),
    Column("WAIT", 4, 4, 4, right=True),
    Column("TIME", _BAR_WIDTH, _BAR_WIDTH, 3),
    Column("GPU", 3, 4, 2, right=True),
    Column("GPU MEM", 7, 13, 9, right=True),
    Column("TENSORS", 7, 9, 5, right=True),
    Column("MEM BAR", _SPARK_WIDTH, _SPARK_WIDTH, 4),
    Column("UTIL", 4, 4, 8, right=True),
    Column("UTIL TREND", _SPARK_WIDTH, _SPARK_WIDTH, 4),
    Column("POWER", 5, 6, 5, right=True),
    Column("TEMP", 4, 4, 1, right=True),
    Column("HOST MEM", 8, 9, 8, right=True),
    Column("WORKERS", 7, 13, 2, right=True),
    Column("CPU", 4, 5, 6, right=True),
    Column("CPU TREND", _SPARK_WIDTH, _SPARK_WIDTH, 4),
)


def table_lines(
    view: View, rows: Sequence[Row], width: int, widths: dict[str, int] | None = None
) -> list[Line]:
    """A heading and one line a row. `widths` remembers the columns, so that they do not jitter."""
    widths = {} if widths is None else widths
    hosts = {host.name: host for host in view.snapshot.hosts}
    cells = [_cells(view, row, hosts) for row in rows]
    for column in _COLUMNS:
        if used := [cell_width(row[column.title][0]) for row in cells if column.title in row]:
            widest = max(column.least, *used, widths.get(column.title, 0))
            widths[column.title] = min(column.most, widest)
    shown = [column for column in _COLUMNS if column.title in widths]
    gap = 2 if width >= 110 else 1
    statuses = view.assessment.statuses
    places = (statuses[row.samples[0].rank].place for row in rows)
    # The imports of any script go through packages, and the width is kept once it is taken.
    if any(place and place.inner and place.part != "other" for place in places):
        widths["WHERE"] = _FRAMEWORK_WHERE
    least_where = max(_LEAST_WHERE, width // 6, min(widths.get("WHERE", 0), width * 2 // 5))

    def where_width() -> int:
        return width - 2 - sum(widths[column.title] + gap for column in shown)

    def importance(column: Column) -> int:
        """While the job moves, where its time goes says more than its last collective."""
        is_first = column.title == "TIME" and view.verdict.status == "healthy"
        return _MOVING_BAR_IMPORTANCE if is_first else column.importance

    while len(shown) > 2 and where_width() < least_where:
        shown.remove(min(shown, key=importance))
    room, suspects = max(0, where_width()), view.verdict.suspects

    def line(mark: Span, row: dict[str, Span], where: Line) -> Line:
        spans = [mark]
        for column in shown:
            text, style = row.get(column.title, _DASH)
            text = fit(text, widths[column.title], column.right) + " " * gap
            spans += coloured(text) if style == _BAR else [(text, style)]
        return [*spans, *fit_line(where, room)]

    lines = [line(("  ", ""), {c.title: (c.title, "head") for c in shown}, [("WHERE", "head")])]
    for row, found in zip(rows, cells, strict=True):
        sample = row.samples[0]
        mark = ("▶ ", "bad" if view.verdict.kind != "busy" else "accent")
        where = _where(view, sample, statuses[sample.rank], room)
        lines.append(line(mark if sample.rank in suspects else ("  ", ""), found, where))
    return lines


def _cells(view: View, row: Row, hosts: dict[str, Host]) -> dict[str, Span]:
    """A folded row shows its first rank's call, and the highest of its ranks' figures."""
    first, some = row.samples[0], row.samples[:_FIGURES_FROM]
    status, now = view.assessment.statuses[first.rank], view.snapshot.time
    style = _STATE_STYLES.get(status.state, "dim")
    if status.state == "exited" and first.rank in view.verdict.ranks:
        style = "bad"
    cells = {
        "RANK": (_ranks_label(row), "bold"),
        "STATE": (status.state.upper() if style == "bad" else status.state, style),
        **_call_cells(view, first, status),
    }
    if len(hosts) > 1:
        names = {sample.host for sample in row.samples}
        cells["HOST"] = (first.host if len(names) == 1 else f"{len(names)} hosts", "")
    if first.pid is None:
        return cells
    cpu = max((s.cpu_percent for s in some if s.cpu_percent is not None), default=None)
    memory = max((s.memory for s in some if s.memory is not None), default=None)
    cells["PID"] = (str(first.pid), "dim") if len(some) == 1 else _DASH
    cells["HOST MEM"] = _DASH if memory is None else (size(memory), "")
    cells["CPU"] = _DASH if cpu is None else (f"{cpu:.0f}%", "")
    if first.workers:
        cells["WORKERS"] = (f"{first.workers}: {size(first.workers_memory or 0)}", "")
    if status.wait_share is not None:
        cells["WAIT"] = (f"{status.wait_share:.0%}", "")
    if status.time_shares and not first.exit:
        cells["TIME"] = (bar_text(status.time_shares, _BAR_WIDTH), _BAR)
    host = hosts.get(first.host)
    gpu = host.gpu(first.gpus[0].index) if host and first.gpus else None
    if spark := view.sparks.get(first.rank):
        cells["UTIL TREND" if gpu else "CPU TREND"] = (
            sparkline(spark, 100, _SPARK_WIDTH),
            "accent",
        )
    if host and gpu and not first.exit:
        cells |= _gpu_cells(first, gpu, now - (host.gpus_seen_at or now) > _STALE_SECONDS)
    held = first.allocator(first.gpus[0].index) if first.gpus and not first.exit else None
    if held:
        cells["TENSORS"] = (size(held.allocated), "")
        bar = memory_bar(held, gpu, _SPARK_WIDTH)
        cells["MEM BAR"] = ("".join(text for text, _ in bar), "accent")
    return cells


def _ranks_label(row: Row) -> str:
    if len(row.samples) == 1:
        return f"{'~' if row.samples[0].rank_inferred else ''}{row.samples[0].rank}"
    label = rank_list((sample.rank for sample in row.samples), most=3)
    return label if len(label) <= 16 else f"{len(row.samples)} ranks"


def _call_cells(view: View, sample: RankSample, status: RankStatus) -> dict[str, Span]:
    call = status.call
    if call is None:
        return {"SEQ": _DASH, "COLLECTIVE": _DASH, "FOR": _DASH}
    style = "" if call.pending else "dim"
    seq = "-" if call.seq is None else str(call.seq)
    if call.pending and call.seq is not None and (call.last_issued or 0) > call.seq:
        seq += f"→{call.last_issued}"
    op = call.op or "-"
    if call.peer is not None:
        op += f" {'→' if op == 'send' else '←'}{call.peer}"
    until = sample.exit.time if sample.exit else view.snapshot.time
    age = (duration(until - call.since), style) if call.since else _DASH
    cells = {
        "SEQ": (seq, style),
        # gloo also retires a call that fails, as a dead rank's last one may have.
        "COLLECTIVE": (op if call.pending or sample.exit else f"{op} ✓", style),
        "FOR": age,
    }
    if len(sample.groups) > 1 and call.group is not None:
        described = next((g.description for g in sample.groups if g.name == call.group), "")
        cells["GROUP"] = (described if described not in ("", "undefined") else call.group, style)
    return cells


def _gpu_cells(sample: RankSample, gpu: Gpu, stale: bool) -> dict[str, Span]:
    use, style = sample.gpus[0], "dim" if stale else ""
    # Where NVML lists no process, the device's figure is the nearest that there is.
    memory, mark = (gpu.memory_used, "~") if use.memory is None else (use.memory, "")
    figures = {
        "GPU": f"{'~' if use.inferred else ''}{gpu.index}",
        "GPU MEM": memory is not None
        and gpu.memory_total
        and mark + size_of_limit(memory, gpu.memory_total),
        "UTIL": gpu.utilization is not None and f"{gpu.utilization}%",
        "POWER": gpu.power is not None and f"{gpu.power:.0f} W",
        "TEMP": gpu.temperature is not None and f"{gpu.temperature} C",
    }
    cells = {title: (text, style) if text else _DASH for title, text in figures.items()}
    return cells | {"UTIL": ("lost", "bad")} if gpu.lost else cells


def _where(view: View, sample: RankSample, status: RankStatus, room: int) -> Line:
    now = view.snapshot.time
    if sample.exit:
        code = sample.exit.code
        return [("exited" if code is None else _short_ending(code), "")]
    if status.state == "unknown" and now - sample.seen_at > _STALE_SECONDS:
        return [(f"last seen {duration(now - sample.seen_at)} ago", "warn")]
    if status.state == "starting" and status.phase:
        return [(status.phase, "accent")]
    if status.place and status.place.outline:
        return place_line(status.place, room)
    stack, call = sample.stack, status.call
    # A stack from before the rank's last move is history, and its last call site is newer.
    current = stack is not None and stack.taken_at >= sample.still_since
    site = status.location if current or not (call and call.site) else None
    style = "user" if site and current else "dim"
    site = site or (call.site if call else None)
    if site is None:
        return [_DASH]
    line = [(site.place, style)]
    if cell_width(f"{site.place} {site.function}") <= room:
        line.append((f" {site.function}", "" if style == "user" else "dim"))
    if stack and site is status.location and not current and now - stack.taken_at > _STALE_SECONDS:
        line.append((f" ({duration(now - stack.taken_at)} ago)", "dim"))
    return line


def _short_ending(code: int) -> str:
    return f"status {code}" if code >= 0 else ending(code).removeprefix("was killed by ")
