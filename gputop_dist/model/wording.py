"""Ranks, times and sizes in the words that every message uses."""

import bisect
import signal
import time
from collections.abc import Iterable


def rank_list(ranks: Iterable[int], most: int = 8) -> str:
    """Like `0-2,5`, cut short after `most` runs."""
    ordered, runs, start = sorted(set(ranks)), list[str](), 0
    while start < len(ordered) and len(runs) < most:
        # Within a run, each rank is as far ahead of its index as the first.
        low, places = ordered[start], range(len(ordered))
        end = bisect.bisect_right(places, low - start, start, key=lambda at: ordered[at] - at)
        runs.append(str(low) if end - start == 1 else f"{low}-{ordered[end - 1]}")
        start = end
    text, rest = ",".join(runs), len(ordered) - start
    return f"{text} and {rest} more" if rest else text


def named(ranks: Iterable[int], one: str = "", many: str = "") -> str:
    """Like `rank 3` or `ranks 0-2`, followed by the verb that agrees with it."""
    distinct = set(ranks)
    noun, verb = ("rank", one) if len(distinct) == 1 else ("ranks", many or one)
    return f"{noun} {rank_list(distinct)} {verb}".rstrip()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    if seconds < 9.95:
        return f"{max(0.0, seconds):.1f}s"
    if whole < 60:
        return f"{max(whole, 10)}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    if whole < 86400:
        return f"{whole // 3600}h{whole % 3600 // 60:02}m"
    return f"{whole // 86400}d{whole % 86400 // 3600:02}h"


def brief_time(seconds: float) -> str:
    """Like `81.5 ms` or `2.35 s`, for the length of a step."""
    if seconds >= 99.95:
        return duration(seconds)
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _unit(count: float) -> tuple[int, str]:
    for power, name in ((40, "TiB"), (30, "GiB"), (20, "MiB")):
        if count >= 2**power * 1000 / 1024:
            return 2**power, name
    return 2**10, "KiB"


def _scaled(count: float, scale: int) -> str:
    return f"{count / scale:.{1 if scale >= 2**30 and count < 99.95 * scale else 0}f}"


def size(count: float) -> str:
    scale, name = _unit(count)
    return f"{_scaled(count, scale)} {name}"


def size_of_limit(count: float, limit: float) -> str:
    """Like `17.1/24 GiB`."""
    scale, name = _unit(limit)
    return f"{_scaled(count, scale)}/{_scaled(limit, scale).removesuffix('.0')} {name}"


def bit_rate(bits_a_second: float) -> str:
    is_slow = bits_a_second < 1e9
    return f"{bits_a_second / 1e6:g} Mb/s" if is_slow else f"{bits_a_second / 1e9:g} Gb/s"


def ending(code: int | None) -> str:
    """How a process ended, as the predicate of a sentence."""
    if code is None:
        return "ended with a status that could not be read"
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def clock(moment: float, with_date: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S", time.localtime(moment))
