"""`profile`: writes the stacks of a job, or of a recording, for other tools."""

import argparse
import bisect
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gputop_dist.cli.choosing import open_source
from gputop_dist.cli.destination import destination
from gputop_dist.cli.messages import say
from gputop_dist.errors import UserError
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.wording import duration, named
from gputop_dist.report import exports
from gputop_dist.sources.source import Source

_INTERVAL, _SECONDS = 1.0, 10.0
_Ranks = dict[int, exports.Samples]


def run(options: argparse.Namespace) -> int:
    with destination(options.output) as write:
        if options.paths:
            ranks, snapshot = _recorded(Path(options.paths[0]), options.seconds)
        elif source := open_source(options, _INTERVAL):
            with contextlib.closing(source):
                ranks, snapshot = _added_up(_live(source, options.seconds or _SECONDS))
        else:
            return 0
        if not ranks:
            raise _why_none(snapshot, is_live=not options.paths)
        if options.format == "folded":
            write(exports.folded(ranks))
        else:
            write(exports.speedscope(ranks, snapshot.job.script))
    count = sum(samples.count for samples in ranks.values())
    seconds = max(samples.seconds for samples in ranks.values())
    missed = [rank for rank in range(snapshot.job.world_size or 0) if rank not in ranks]
    but = f"; none of {named(missed)}" if missed else ""
    say(f"{count} samples of {named(ranks)} over {duration(seconds)}{but}")
    return 0


def _live(source: Source, seconds: float) -> Iterator[Snapshot]:
    source.request_profile()
    yield (snapshot := source.sample())
    ends_at = time.monotonic() + seconds
    while not snapshot.job.ended and (left := ends_at - time.monotonic()) > 0:
        time.sleep(min(left, _INTERVAL))
        yield (snapshot := source.sample())


def _recorded(path: Path, seconds: float | None) -> tuple[_Ranks, Snapshot]:
    from gputop_dist.cli.progress_bar import progress_bar
    from gputop_dist.cli.saved import open_recording

    with open_recording(path) as recording, progress_bar() as on_progress:
        times = [place.time for place in recording.samples]
        first = bisect.bisect_left(times, times[-1] - seconds) if seconds else 0

        def snapshots() -> Iterator[Snapshot]:
            for index, snapshot in recording.snapshots(first):
                on_progress(str(path), index / len(times))
                if index >= first:
                    yield snapshot

        return _added_up(snapshots())


def _added_up(snapshots: Iterator[Snapshot]) -> tuple[_Ranks, Snapshot]:
    """Ctrl-C only cuts it short. Return the last snapshot too."""
    ranks: _Ranks = defaultdict(exports.Samples)
    if (first := next(snapshots, None)) is None:
        raise UserError("the recording holds no whole sample there", "try another recording")
    with contextlib.suppress(KeyboardInterrupt):
        for snapshot in itertools.chain([first], snapshots):
            for sample in snapshot.ranks:
                if sample.profile and sample.profile.counts:
                    ranks[sample.rank].add(sample.profile)
    return dict(sorted(ranks.items())), snapshot


def _why_none(snapshot: Snapshot, is_live: bool) -> UserError:
    gaps = (gap for gap in snapshot.unavailable if gap.source in ("profile", "memory", "host"))
    if gap := next(gaps, None):
        return UserError(f"no rank could be sampled: {gap.reason}", gap.remedy)
    if not is_live:
        return UserError("the recording holds no profile", "record the job for a few seconds more")
    return UserError(
        "no rank was sampled", "check with `gputop-dist attach` that ranks are running"
    )
