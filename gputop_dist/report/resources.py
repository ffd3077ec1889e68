"""The Resources tab: one host's GPUs, memory and ports, and the figures over time as plots."""

import itertools
from collections.abc import Sequence

from gputop_dist.model.hardware import POWER_CAP, Gpu, GpuActivity, Host, gpu_label
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.unavailable import FIGURE_SOURCES
from gputop_dist.model.view import STALE_SECONDS, View
from gputop_dist.model.wording import duration, size, size_of_limit
from gputop_dist.model.xids import NOTICE_XIDS
from gputop_dist.report.bars import LEGEND, bar, level_style, memory_bar
from gputop_dist.report.explain.phrases import RECOVERIES, gap_text
from gputop_dist.report.plot import plots
from gputop_dist.report.ports import byte_rates, port_lines
from gputop_dist.report.spans import Line, fit, fit_line, line_width, wrap
from gputop_dist.report.verdict import warnings_of

_INDENT, _ROOM_FOR_INDENT = " " * 8, 84


def resource_lines(
    view: View, width: int, height: int, chosen: RankSample | None, whole: bool
) -> list[Line]:
    """With no rank chosen, the host is the one that is nearest to its limit."""
    snapshot, curves = view.snapshot, view.curves
    hosts = [host for host in snapshot.hosts if chosen is None or host.name == chosen.host]
    if not hosts:
        return [[("There are no figures of memory or GPUs.", "dim")]]
    host = max(hosts, key=lambda host: (host.memory_used or 0) / (host.memory_limit or 1))
    own = curves.ranks.get(chosen.rank) if chosen else None
    who = f"Rank {chosen.rank}" if own and chosen else "The lowest and highest rank,"
    span = "the whole watch" if whole else "the last samples"
    heading: Line = [(f"{who} and host {host.name}", "head"), (f"  {span}  w: change", "dim")]
    bars = gpu_lines(view, host, [s for s in snapshot.ranks if s.host == host.name], width)
    bars += port_lines(host.ports or (), width)
    drawn = [*(own or curves.job).values(), *curves.hosts.get(host.name, {}).values()]
    lines = [heading, *plots(drawn, snapshot.time, whole, width, height - 1 - len(bars)), *bars]
    if host.problem:
        lines[1:1] = wrap(f"{host.name} {host.problem}", width, "warn")
    for warning in warnings_of(view):
        lines += wrap(warning.text, width, "warn", "! ", "  ")
    for gap in snapshot.unavailable:
        if gap.source in FIGURE_SOURCES:
            what = "Ports" if gap.source == "network" else "GPUs"
            lines += wrap(f"{what}: {gap_text(gap)}", width, "dim")
    return lines


def gpu_lines(
    view: View, host: Host, ranks: Sequence[RankSample], width: int, only_theirs: bool = False
) -> list[Line]:
    used = {use.index for sample in ranks for use in sample.gpus}
    gpus = [gpu for gpu in host.gpus if gpu.index in used or not only_theirs]
    age = view.snapshot.time - (host.gpus_seen_at or view.snapshot.time)
    is_stale = age > STALE_SECONDS
    lines = [line for gpu in gpus for line in device_lines(gpu, width, is_stale)]
    if gpus and is_stale:
        lines.append([(f"The GPU figures are {duration(age)} old.", "warn")])
    return lines + _allocators(ranks, host, width)


def _bar_width(width: int) -> int:
    return max(6, min(40, (width - 60) // 3))


def _allocators(ranks: Sequence[RankSample], host: Host, width: int) -> list[Line]:
    lines: list[Line] = []
    for sample in ranks:
        for held in () if sample.exit else sample.allocators:
            troubles = {"retries": held.retries, "OOMs": held.ooms}
            lines.append(
                [
                    (fit(f"rank {sample.rank}, GPU {gpu_label(held.index)}", 17), ""),
                    *memory_bar(held, host.gpu(held.index), 2 * _bar_width(width)),
                    (fit(size_of_limit(held.allocated, held.reserved), 14, True), "bold"),
                    (f"  peak {size(held.peak_allocated)}", ""),
                    ("".join(f"  {name} {n}" for name, n in troubles.items() if n), "warn"),
                ]
            )
    return [[("Allocated of reserved", "head"), *LEGEND], *lines] if lines else []


def device_lines(gpu: Gpu, width: int, is_stale: bool, users: str | None = None) -> list[Line]:
    """`users` stand in the place of its name, in a list that has one line for each GPU."""
    line: Line = [(f"GPU {gpu_label(gpu.index):<4}", "bold")]
    if gpu.memory_used is not None and gpu.memory_total:
        share = gpu.memory_used / gpu.memory_total
        line += [("mem ", "dim"), *bar(share, _bar_width(width), level_style(share))]
        line.append((fit(size_of_limit(gpu.memory_used, gpu.memory_total), 13, True) + "  ", ""))
    if gpu.utilization is not None:
        line += [("util ", "dim"), *bar(gpu.utilization / 100, _bar_width(width), "user")]
        line.append((f"{gpu.utilization:>4}%  ", ""))
    limit = f"/{gpu.power_limit:.0f}" if gpu.power_limit else ""
    figures = [
        "" if gpu.power is None else f"{gpu.power:3.0f}{limit} W",
        "" if gpu.temperature is None else f"{gpu.temperature} C",
    ]
    line += [("  ".join(filter(None, figures)), ""), (f"  {users or gpu.name}", "dim")]
    if is_stale:
        line[1:] = [(text, "dim") for text, _ in line[1:]]
    reasons = ", ".join(reason for reason in gpu.throttling if reason != POWER_CAP)
    troubles = ["does not answer"] if gpu.lost else []
    troubles += [f"throttled: {reasons}"] if reasons else []
    troubles += [f"Xid {xid}" for xid in gpu.xids if xid not in NOTICE_XIDS]
    troubles += [RECOVERIES[gpu.recovery]] if gpu.recovery in RECOVERIES else []
    notes = ["at its power cap"] * (POWER_CAP in gpu.throttling)
    notes += [f"{gpu.earlier_ecc_errors} older ECC errors"] * bool(gpu.earlier_ecc_errors)
    notes += [f"Xid {xid} ({NOTICE_XIDS[xid]})" for xid in gpu.xids if xid in NOTICE_XIDS]
    activity = gpu.activity if users is None else None
    lines = [line, _activity_line(activity, width, is_stale)] if activity else [line]
    lines = [own if line_width(own) <= width else fit_line(own, width) for own in lines]
    if not troubles and not notes:
        return lines
    style = "warn" if troubles else "dim"
    return [*lines, *wrap(", ".join([*troubles, *notes]), width, style, _INDENT, _INDENT)]


def _activity_line(activity: GpuActivity, width: int, is_stale: bool) -> Line:
    shares = {"SM": activity.sm, "tensor": activity.tensor, "DRAM": activity.memory_bandwidth}
    texts = {name: fit("-" if share is None else f"{share}%", 4) for name, share in shares.items()}
    links = {
        "NVLink": (activity.nvlink_sent, activity.nvlink_received),
        "PCIe": (activity.pcie_sent, activity.pcie_received),
    }
    for name, (sent, received) in links.items():
        if sent is not None or received is not None:
            texts[name] = f"{byte_rates(sent, received):<14}"
    style = "dim" if is_stale else ""
    spans = (((f"{name} ", "dim"), (f"{text} ", style)) for name, text in texts.items())
    *line, (last, _) = (
        (_INDENT if width >= _ROOM_FOR_INDENT else "  ", ""),
        *itertools.chain(*spans),
    )
    return [*line, (last.rstrip(), style)]
