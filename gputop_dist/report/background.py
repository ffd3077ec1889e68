"""What a maintainer asks for first: the hosts, the versions, the command and past warnings."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gputop_dist.model.settings import Settings
from gputop_dist.model.view import View
from gputop_dist.model.wording import clock, named
from gputop_dist.report.explain.logs import quote_place
from gputop_dist.report.explain.phrases import how_often
from gputop_dist.report.memo import once_a_view

VERSIONS = {"torch": "torch", "Python": "python", "NCCL": "nccl", "the driver": "driver"}
"""The settings that are versions, each with its key in JSON."""
_MOST_HOSTS, _MOST_VALUES = 8, 4

Values = dict[str, list[int]]
"""Each value of a setting, with the ranks that have it. A log does not give those."""


class EarlierWarning(NamedTuple):
    when: str
    summary: str
    kind: str | None
    time: float | None
    ranks: tuple[int, ...]


@once_a_view
def settings_of(view: View) -> dict[str, Values]:
    alike: defaultdict[Settings, list[int]] = defaultdict(list)
    for sample in view.snapshot.ranks:
        alike[sample.settings].append(sample.rank)
    found: dict[str, Values] = {}
    for settings, ranks in (*alike.items(), (view.account.settings if view.account else (), [])):
        for name, value in settings:
            found.setdefault(name, {}).setdefault(value, []).extend(ranks)
    return found


def background(view: View) -> list[tuple[str, str]]:
    """Return each fact after its label."""
    settings, account = settings_of(view), view.account
    unknown = "not in the log" if account else "unknown"
    count = sum(bool(sample.settings) for sample in view.snapshot.ranks)
    versions = (
        f"{name.removeprefix('the ')} {values_text(settings.get(name, {}), count) or '-'}"
        for name in VERSIONS
    )
    variables = (
        f"{n}={values_text(own, count)}" for n, own in settings.items() if n not in VERSIONS
    )
    facts = {
        "Hosts": _hosts_text(view) or unknown,
        "Versions": ", ".join(versions),
        "Command": view.snapshot.job.command or unknown,
        "Variables": "  ".join(variables) or ("none" if count and not account else unknown),
    }
    if account:
        (name, _), lines = account.files[0], sum(lines for _, lines in account.files)
        more = f" and {len(account.files) - 1} more" if len(account.files) > 1 else ""
        facts["Logs"] = f"{name}{more}, {lines:,} line{'s' * (lines != 1)}"
    return list(facts.items())


def earlier_warnings(view: View) -> list[EarlierWarning]:
    found = [
        EarlierWarning(
            f"{clock(own.first_at)} to {clock(own.last_at)}",
            own.summary,
            own.kind,
            own.first_at,
            own.ranks,
        )
        for own in view.past_warnings
    ]
    if view.account is None:
        return found
    for warning in view.account.warnings:
        quote, rank = warning.first, warning.first.rank
        when = quote_place(quote, view.account)
        if warning.count > 1:
            when += f", {how_often(warning.count)}"
        found.append(
            EarlierWarning(when, quote.text, None, quote.time, () if rank is None else (rank,))
        )
    return found


def values_text(values: Values, count: int) -> str:
    parts = [
        f"{value} (on {named(ranks)})" if 0 < len(ranks) < count else value
        for value, ranks in list(values.items())[:_MOST_VALUES]
    ]
    return " or ".join(parts) + " or others" * (len(values) > _MOST_VALUES)


def _hosts_text(view: View) -> str:
    """The hosts of the ranks that are named come first."""
    ranks: dict[str, list[int]] = {}
    for sample in view.snapshot.ranks:
        ranks.setdefault(sample.host, []).append(sample.rank)
    suspects = view.verdict.suspects
    hosts = [host for host in view.snapshot.hosts if host.name]
    hosts.sort(key=lambda host: suspects.isdisjoint(ranks.get(host.name, ())))
    parts = []
    for host in hosts[:_MOST_HOSTS]:
        gpus = (f"{count} x {name}" for name, count in Counter(g.name for g in host.gpus).items())
        notes = [*([named(ranks[host.name])] if host.name in ranks else []), *gpus]
        parts.append(f"{host.name} ({'; '.join(notes)})" if notes else host.name)
    more = len(hosts) - _MOST_HOSTS
    return ", ".join(parts) + (f" and {more} more" if more > 0 else "")
