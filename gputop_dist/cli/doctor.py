"""`doctor`: what can be read here, what cannot, and the host's traps for multi-GPU jobs."""

import argparse

from gputop_dist.cli import output
from gputop_dist.report.spans import Line, wrap
from gputop_dist.sources.local.checkup import checkup

_STYLES = {"ok": "good", "problem": "bad", "unknown": "warn", "skipped": "dim"}
_INDENT = 23


def run(options: argparse.Namespace) -> int:
    checks = checkup(options.pid)
    lines: list[Line] = []
    for check in checks:
        first, *rest = wrap(check.detail, output.text_width(), "", " " * _INDENT, " " * _INDENT)
        status = check.status.upper() if check.status == "problem" else check.status
        lines += [
            [(f"{status:<9}", _STYLES[check.status]), (f"{check.name:<14}", "bold"), first[1]],
            *rest,
        ]
        if check.remedy:
            # Never wrapped, so that a command in it can be copied.
            lines.append([(" " * _INDENT + "remedy: ", "dim"), (check.remedy, "")])
    rows = [check._asdict() | {"remedy": check.remedy or None} for check in checks]
    output.print_document({"checks": rows}, lines, options)
    return 0
