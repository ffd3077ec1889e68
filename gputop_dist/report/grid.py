"""Ranks against their recent collectives, with the first disagreement marked."""

import string
from collections.abc import Sequence

from gputop_dist.model.assessment import RankStatus
from gputop_dist.model.collectives import Collective, Operation
from gputop_dist.model.snapshot import Group, RankSample
from gputop_dist.model.view import View
from gputop_dist.model.wording import rank_list
from gputop_dist.report.explain.phrases import is_described
from gputop_dist.report.memo import by_rank, once_a_view
from gputop_dist.report.spans import Line, Span, fit

_MOST_GROUPS = 4
_MOST_RANKS = 128
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_KEY = "[A] pending   · not issued   ✓ issued, no entry kept   ▼ first disagreement"

Calls = dict[tuple[object, ...], tuple[str, Operation]]


@once_a_view
def collective_grid(view: View, width: int, chosen: int | None = None) -> list[Line]:
    """For the groups of a suspect, or else of the `chosen` rank."""
    samples = by_rank(view)
    candidates = (
        *view.verdict.ranks,
        *sorted(view.verdict.suspects)[:1],
        chosen,
        next(iter(samples), None),
    )
    focus = next((samples[rank] for rank in candidates if rank in samples), None)
    if focus is None or not focus.groups:
        return [[("No process group can be read yet.", "dim")]]
    call, parting = view.assessment.statuses[focus.rank].call, view.assessment.disagreement
    first = (parting[0] if parting else None, call.group if call else None)
    used = {entry.operation.group for entry in focus.history}
    groups = sorted(focus.groups, key=lambda g: (g.name not in first, g.name not in used, -g.size))
    lines: list[Line] = []
    for group in [g for g in groups if g.issued or g.name in used or g.name in first][
        :_MOST_GROUPS
    ]:
        members = samples.keys() & (group.members or samples)
        blamed = sorted(members.intersection(view.verdict.ranks))[:_MOST_RANKS]
        some = list(dict.fromkeys((*blamed, *sorted(members)[:_MOST_RANKS])))[:_MOST_RANKS]
        ranks = [samples[rank] for rank in sorted(some)]
        marked = parting[1] if parting and parting[0] == group.name else None
        lines += _group_grid(view, group, ranks, marked, width)
        if len(members) > _MOST_RANKS:
            lines.append([(f"  and {len(members) - _MOST_RANKS} more ranks", "dim")])
    return [*lines, [(_KEY, "dim")]] if lines else [[("No collective has been issued yet.", "dim")]]


def _entries(sample: RankSample, group: Group) -> dict[int, Collective]:
    return {
        entry.seq: entry
        for entry in sample.history
        if entry.operation.group == group.name and entry.operation.traits.is_numbered
    }


def _pending(status: RankStatus, group: Group) -> set[int]:
    """The numbers of its pending calls, as the table has them."""
    calls = (e for e in status.pending if e.operation.traits.is_numbered)
    numbers = {entry.seq for entry in calls if entry.operation.group == group.name}
    call = status.call
    if call and call.pending and not call.entry and call.group == group.name and call.seq:
        numbers.add(call.seq)
    return numbers


def _group_grid(
    view: View, group: Group, samples: Sequence[RankSample], marked: int | None, width: int
) -> list[Line]:
    entries = {sample.rank: _entries(sample, group) for sample in samples}
    issued = {
        s.rank: max([*entries[s.rank], *(g.issued or 0 for g in s.groups if g.name == group.name)])
        for s in samples
        if any(g.name == group.name for g in s.groups)
    }
    last = max(issued.values(), default=0)
    if not last:
        return []
    cell = max(3, len(str(last)) + (marked is not None)) + 1
    count = max(2, min(24, (width - 18) // cell))
    pending = {rank: _pending(view.assessment.statuses[rank], group) for rank in issued}
    stuck = (seq for numbers in pending.values() for seq in numbers)
    # The CPU can be dozens of calls past the one that matters.
    anchor = marked if marked is not None else min(stuck, default=last)
    last = min(last, anchor + count // 3)
    seqs = range(max(1, last - count + 1), last + 1)
    calls: Calls = {}
    rows: dict[tuple[Span, ...], list[int]] = {}
    for rank, found in entries.items():
        if rank in issued:
            row = (
                _cell(
                    found.get(seq), seq <= issued[rank], seq in pending[rank], seq == marked, calls
                )
                for seq in seqs
            )
            rows.setdefault(tuple(row), []).append(rank)
    labels = {cells: rank_list(ranks, most=3) for cells, ranks in rows.items()}
    label_width = min(14, max([5, *map(len, labels.values())]))
    described = f" ({group.description})" if is_described(group.description) else ""
    lines: list[Line] = [
        [(f"Group {group.name[:8]}{described}", "head"), (f"  {group.backend}", "dim")]
    ]
    numbers = [
        (
            fit(f"▼{seq}" if seq == marked else str(seq), cell, True),
            "bad" if seq == marked else "dim",
        )
        for seq in seqs
    ]
    lines.append([("  " + fit("RANK", label_width), "dim"), *numbers])
    for cells, ranks in rows.items():
        guilty = view.verdict.suspects.issuperset(ranks)
        label = (
            ("▶ " if guilty else "  ") + fit(labels[cells], label_width),
            "bad" if guilty else "",
        )
        lines.append([label, *((fit(text, cell, True), style) for text, style in cells)])
    for letter, operation in list(calls.values())[: len(_LETTERS)]:
        site = f"  {operation.site.place}" if operation.site else ""
        lines.append(
            [
                (f"  {letter} ", "bold"),
                (operation.op, ""),
                (site, "user"),
                (f"  {operation.tensors}", "dim"),
            ]
        )
    return lines


def _cell(
    entry: Collective | None, issued: bool, pending: bool, marked: bool, calls: Calls
) -> Span:
    if entry is None:
        return ("[?]", "warn") if pending else ("✓ " if issued else "· ", "dim")
    operation = entry.operation
    key = operation.op, operation.site, operation.shapes, operation.dtypes
    if key not in calls:
        calls[key] = _LETTERS[len(calls) : len(calls) + 1] or "?", operation
    letter = calls[key][0]
    style = "bad" if marked else "warn" if pending else ""
    return (f"[{letter}]" if pending else f"{letter} "), style
