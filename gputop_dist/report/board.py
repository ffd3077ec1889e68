"""All the jobs of a host as text: its GPUs, and then a few lines for each job."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop_dist.model.board import Board, BoardJob, Holding
from gputop_dist.model.hardware import gpu_label
from gputop_dist.model.view import STALE_SECONDS
from gputop_dist.model.wording import clock, duration, rank_list, sentence, size, size_of_limit
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.progress import pace_text, progress_of, seconds_left, step_text
from gputop_dist.report.resources import device_lines
from gputop_dist.report.spans import Line, Span, cell_width, fit, fit_line, line_width, wrap
from gputop_dist.report.verdict import headline, status_style, warnings_of

_WIDEST = {"USER": 12, "SCRIPT": 24, "GPUS": 12, "FOLDER": 48}
_FIRST_TO_GO = "FOLDER", "HOST MEM", "PID", "RATE", "GPU MEM", "GPUS", "STEP"
"""A column that does not fit goes to each job's second line."""
_MOST_KILLED = 8
# The budget for sampling can put this long between two looks at a job.
_OVERDUE_SECONDS = 30.0
_INDENT = "    "


class BoardText(NamedTuple):
    lines: list[Line]
    job_lines: list[range]
    """The lines of each job."""


def board_heading(board: Board, width: int) -> Line:
    count = len(board.jobs)
    left: Line = [("gputop-dist  ", "bold"), (f"{board.host}  {count} job{'s' * (count != 1)}", "")]
    memory = f"host mem {size_of_limit(*board.memory)}  " if board.memory else ""
    right: Line = [(memory, ""), (clock(board.time), "dim")]
    return [*fit_line(left, max(0, width - line_width(right))), *right]


def board_text(board: Board, width: int) -> BoardText:
    lines = [*_gpu_lines(board, width), *_holder_lines(board, width)]
    lines += [[]] * bool(lines)
    if not board.jobs:
        return BoardText([*lines, [("No torch job is running on this host.", "dim")]], [])
    rows = [_cells(job, board.time) for job in board.jobs]
    widths = _widths(rows, width)
    lines.append([("  " + "".join(fit(title, own) for title, own in widths.items()), "head")])
    job_lines = []
    for job, row in zip(board.jobs, rows, strict=True):
        cells = (
            (row[title] if row[title][0] else ("-", "dim"), own) for title, own in widths.items()
        )
        first = [("  ", ""), *((fit(text, own - 1) + " ", style) for (text, style), own in cells)]
        own_lines = [first, *_details(job, row, widths, board.time, width)]
        job_lines.append(range(len(lines), len(lines) + len(own_lines)))
        lines += own_lines
    return BoardText(lines, job_lines)


def _gpu_lines(board: Board, width: int) -> list[Line]:
    is_stale, lines = board.time - (board.gpus_seen_at or board.time) > STALE_SECONDS, list[Line]()
    for gpu in board.gpus:
        users = [job.listed.user for job in board.jobs if gpu.index in job.gpus]
        users += [own.user for own, held in board.bystanders if gpu.index in _gpus_in(held)]
        lines += device_lines(gpu, width, is_stale, ", ".join(dict.fromkeys(users)) or gpu.name)
    if board.gpus_gap and board.gpus:
        lines += wrap(sentence(gap_text(board.gpus_gap)), width, "warn")
    return lines


def _gpus_in(holdings: Iterable[Holding]) -> list[int]:
    return sorted({own.gpu for own in holdings})


def _gpus_text(indices: Sequence[int]) -> str:
    labels = list(map(gpu_label, indices))
    return rank_list(indices) if all(map(str.isdecimal, labels)) else ",".join(labels)


def gpu_memory_of(holdings: Iterable[Holding]) -> int | None:
    return sum(own.memory or 0 for own in holdings) or None


def _holder_lines(board: Board, width: int) -> list[Line]:
    holders = [
        (job.listed.script, job.listed.user, True, job.holdings)
        for job in board.jobs
        if job.listed.has_lost_its_launcher and job.holdings
    ]
    holders += [(p.name, p.user, p.has_lost_its_launcher, held) for p, held in board.bystanders]
    lines: list[Line] = []
    for name, user, is_left, held in sorted(holders, key=lambda holder: not holder[2]):
        gpus, pids = _gpus_in(held), [str(pid) for pid in sorted({own.pid for own in held})]
        memory = f"{size(total)} of " if (total := gpu_memory_of(held)) else ""
        text = f"{user}'s {name} holds {memory}GPU{'s' * (len(gpus) > 1)} {_gpus_text(gpus)}"
        if is_left:
            remedy = f"`kill {' '.join(pids[:_MOST_KILLED])}` ends it, if it is not wanted"
            lines += wrap(f"{text}, and its launcher is gone. {remedy}.", width, "warn", "! ", "  ")
        else:
            lines += wrap(f"{text}, as process {pids[0]}.", width, "dim", "  ", "  ")
    return lines


def _status(job: BoardJob, now: float) -> Span:
    if job.view is None:
        return ("UNKNOWN", "warn") if job.problem else ("…", "dim")
    if now - job.view.snapshot.time > _OVERDUE_SECONDS and not job.view.snapshot.job.ended:
        return "UNKNOWN", "warn"
    return job.view.verdict.status.upper(), status_style(job.view.verdict.status)


def _cells(job: BoardJob, now: float) -> dict[str, Span]:
    listed, view, gpu_memory = job.listed, job.view, gpu_memory_of(job.holdings)
    left, has_ended = seconds_left(view) if view else None, view and view.snapshot.job.ended
    status, status_role = _status(job, now)
    texts = {
        "PID": str(listed.pid),
        "USER": listed.user,
        "SCRIPT": listed.script,
        "STATUS": status,
        "GPUS": _gpus_text(job.gpus),
        "GPU MEM": size(gpu_memory) if gpu_memory else "",
        "HOST MEM": size(listed.memory) if listed.memory and not has_ended else "",
        "STEP": step_text(progress_of(view)) if view else "",
        "RATE": pace_text(view) if view else "",
        "LEFT": "" if left is None else duration(left),
        "FOLDER": listed.folder or "",
    }
    styles = {"SCRIPT": "user", "STATUS": status_role, "PID": "dim"}
    return {title: (text, styles.get(title, "")) for title, text in texts.items()}


def _widths(rows: Sequence[dict[str, Span]], width: int) -> dict[str, int]:
    """Return each column that is shown, with its width and the gap after it."""
    gap, widths = 1 + (width >= 110), {}
    for title in rows[0]:
        if widest := max(cell_width(row[title][0]) for row in rows):
            widths[title] = gap + max(len(title), min(widest, _WIDEST.get(title, widest)))
    if any(cell_width(row["FOLDER"][0]) > _WIDEST["FOLDER"] for row in rows):
        del widths["FOLDER"]
    for title in _FIRST_TO_GO:
        if 2 + sum(widths.values()) > width:
            widths.pop(title, None)
    return widths


def _details(
    job: BoardJob, row: dict[str, Span], widths: dict[str, int], now: float, width: int
) -> list[Line]:
    listed, view, count = job.listed, job.view, world_size_of(job)
    has_ended = view and view.snapshot.job.ended
    moved = ((title, text) for title, (text, _) in row.items() if text and title not in widths)
    facts = [
        "its launcher is gone" if listed.has_lost_its_launcher else listed.launcher,
        f"{count} rank{'s' * (count != 1)}" if count else "",
        f"ended at {clock(view.snapshot.time)}"
        if view and has_ended
        else f"up {duration(now - listed.started_at)}",
        *(
            text if title in ("FOLDER", "RATE") else f"{title.lower()} {text}"
            for title, text in moved
        ),
    ]
    lines = wrap(", ".join(filter(None, facts)), width, "dim", _INDENT, _INDENT)
    if view is None:
        return lines + (
            wrap(sentence(job.problem), width, "dim", _INDENT, _INDENT) if job.problem else []
        )
    status, style = _status(job, now)
    if status != view.verdict.status.upper():
        text = f"It was last sampled {duration(now - view.snapshot.time)} ago."
        return lines + wrap(text, width, style, _INDENT, _INDENT)
    if view.verdict.status not in ("healthy", "finished"):
        text = f"{headline(view.verdict, view.snapshot)}: {view.explanation.summary}"
        lines += wrap(text, width, style, _INDENT, _INDENT)
    for warning in warnings_of(view)[:1]:
        lines += wrap(warning.text, width, "warn", "  ! ", _INDENT)
    return lines


def world_size_of(job: BoardJob) -> int | None:
    return (job.view.snapshot.job.world_size if job.view else None) or job.listed.world_size
