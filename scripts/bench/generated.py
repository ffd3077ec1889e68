"""Scale, on generated jobs: the monitor's side of many nodes, a long run, and many dumps."""

import asyncio
import gc
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from gputop_dist.cli.main import COLLECTOR_THRESHOLDS
from gputop_dist.model.hardware import Gpu, GpuUse
from gputop_dist.model.profile import Profile, Progress, Steps
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.view import View
from gputop_dist.monitor.history import History
from gputop_dist.report.metrics import metrics_of
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.agent import Sampler
from gputop_dist.sources.remote.merge import Part, merge
from gputop_dist.sources.wire.decoder import Decoder
from gputop_dist.sources.wire.tables import Pool
from gputop_dist.tui.app import MonitorApp, Sampled
from tests.support.dumps import write_full_dumps
from tests.support.paces import ALL_REDUCE, BACKWARD, DATA, FORWARD
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation
from tests.support.tool import tool

_RANKS_A_NODE = 8
_MOVING_SAMPLES = 3
_KEYS = ("down", "n", "s", "2", "3", "4", "6", "7", "c", "1", ">", "z", "end", "/", "w", "escape")
_GPUS = tuple(
    Gpu(i, f"GPU-{i:036}", "Test GPU", "", 18 << 30, 24 << 30, 97, 281.0, 350.0) for i in range(8)
)


class Stand:
    """A source or a feed that holds what it was last given."""

    snapshot: Snapshot

    def sample(self) -> Snapshot:
        return self.snapshot

    def views(self) -> Iterator[View]:
        return iter(())

    def request_stacks(self, native: bool = False) -> None: ...
    def request_history(self, ranks: frozenset[int]) -> None: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


def streams(size: int) -> list[tuple[float, list[bytes]]]:
    """What each node would send, with a whole step of calls in each sample, until a rank blocks."""
    program = parallel_job("nccl", size // 32, 8, 4, rounds=8)
    inject(program, "lock", size - 3, len(program.steps[size - 3]) * 7 // 8)
    simulation, stand = Simulation(program), Stand()
    samplers = [Sampler(stand) for _ in range(size // _RANKS_A_NODE)]
    end = simulation.last_move
    times = [end - later / 4 for later in range(_MOVING_SAMPLES, 0, -1)] + [
        end + 1,
        end + 2,
        end + 70,
    ]
    found = []
    for moment in times:
        lines, counts = [], ((DATA, 2), (FORWARD, 3), (BACKWARD, 4), (ALL_REDUCE, 1))
        profile = Profile(moment, 0.25, counts, Steps(len(found), moment, "optimizer", 1))
        progress = Progress(len(found), 0, 0.625, 5000, len(found) / 5000, "`step` in train()")
        for node, sampler in enumerate(samplers):
            snapshot = simulation.snapshot(moment, range(8 * node, 8 * node + 8))
            ranks = tuple(
                replace(s, gpus=(GpuUse(s.rank % 8, 17 << 30),), profile=profile, progress=progress)
                for s in snapshot.ranks
            )
            host = replace(snapshot.hosts[0], gpus=_GPUS, memory_used=1 << 38, memory_limit=1 << 40)
            stand.snapshot = replace(snapshot, ranks=ranks, hosts=(host,))
            lines.append(protocol.line_of(sampler.answer(protocol.Sample(brief=True))))
        found.append((moment, lines))
    return found


async def slowest_key(view: View) -> tuple[float, str]:
    """From the key to the lines being drawn."""
    app, times = MonitorApp(Stand(), ascii_only=False), []
    async with app.run_test(size=(160, 45)) as pilot:
        app.post_message(Sampled(view))
        await pilot.pause()
        for key in _KEYS:
            start = time.perf_counter()
            app.press_key(key)
            for pane in app.panes.values():
                for y in range(pane.size.height):
                    pane.render_line(y)
            times.append((time.perf_counter() - start, key))
    return max(times)


def at_scale(size: int, samples: list[tuple[float, list[bytes]]]) -> None:
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    pool, history = Pool(), History(None)
    decoders = [Decoder(pool, 0.0, f"node{at}") for at in range(size // _RANKS_A_NODE)]
    costs = []
    for moment, lines in samples:
        start, parts = time.perf_counter(), []
        for at, (decoder, line) in enumerate(zip(decoders, lines, strict=True)):
            changes = protocol.reply_in(line)
            assert isinstance(changes, protocol.Changes)
            parts.append(Part(f"node{at}", decoder.decode(changes.data)))
        snapshot, merged = merge(parts, moment), time.perf_counter()
        view = history.view_of(snapshot)
        costs.append(
            (merged - start, time.perf_counter() - merged, sum(map(len, lines)) / len(lines))
        )
    assert view.verdict.identity == ("hung", "absent", (size - 3,)), view.verdict
    seconds, key = asyncio.run(slowest_key(view))
    print(f"{size} ranks on {len(decoders)} nodes:")
    for name, (decoding, diagnosis, sent) in (
        ("moving", costs[_MOVING_SAMPLES - 1]),
        ("stall begins", costs[-2]),
        ("hung", costs[-1]),
    ):
        print(
            f"  {name}: decoding {decoding:.2f} s, verdict {diagnosis:.2f} s, {sent:.0f} B a node"
        )
    memory = psutil.Process().memory_info().rss
    print(f"  slowest key ({key}) {seconds * 1e3:.0f} ms, {memory / 1e6:.0f} MB")
    start = time.perf_counter()
    series = sum(len(family.samples) for family in metrics_of(view))
    print(f"  metrics: {series} series in {(time.perf_counter() - start) * 1e3:.0f} ms")


def long_run(samples: int = 100_000) -> None:
    """Two ranks that make two collectives in each sample, for ever."""
    first = Simulation(parallel_job("gloo", 2)).snapshot(START + 0.2)
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    history, ranks, sizes = History(None), first.ranks, []
    for count in range(1, samples + 1):
        now, moved = first.time + count, []
        for sample in ranks:
            last = sample.history[-1]
            new = [
                replace(
                    last, id=last.id + n, seq=last.seq + n, created=now + n / 3 - 1, retired=True
                )
                for n in (1, 2)
            ]
            groups = (replace(sample.groups[0], issued=new[-1].seq, in_flight=False),)
            entries = (*sample.history[-62:], *new)
            moved.append(
                replace(sample, history=entries, groups=groups, seen_at=now, still_since=now)
            )
        ranks = tuple(moved)
        host = replace(
            first.hosts[0], seen_at=now, memory_used=1 << 30, memory_limit=1 << 36, gpus=_GPUS
        )
        history.view_of(replace(first, time=now, ranks=ranks, hosts=(host,)))
        if count in (samples // 10, samples):
            sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.1f} MB after {count:,}")
    print(f"Memory of diagnosis and history: {', '.join(sizes)} samples")


def many_dumps(count: int = 1024) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_full_dumps(Path(folder), count)
        began = time.monotonic()
        assert tool("replay", folder, timeout=None).returncode == 3
        seconds = time.monotonic() - began
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"{count:,} full dumps: {seconds:.0f} s, {peak:.0f} MB at most")


def apart(task: Callable[..., None], *arguments: object) -> None:
    """In a new process, so that its memory is its own."""
    process = multiprocessing.get_context("spawn").Process(target=task, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(1)


def main() -> None:
    for size in map(int, sys.argv[1:]) if sys.argv[1:] else (1024, 4096, 16384):
        apart(at_scale, size, streams(size))
    if not sys.argv[1:]:
        apart(long_run)
        apart(many_dumps)


if __name__ == "__main__":
    main()
