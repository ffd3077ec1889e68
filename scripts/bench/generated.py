"""Scale, on generated jobs: the monitor's side of many nodes, a long run, and many dumps."""

import gc
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil
from msgspec.structs import replace

from gputop_dist.cli.main import COLLECTOR_THRESHOLDS
from gputop_dist.model.hardware import Gpu, GpuUse
from gputop_dist.model.profile import Profile, Progress, Steps
from gputop_dist.monitor.history import History
from gputop_dist.report.metrics import metrics_of
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.merge import Part, merge
from gputop_dist.sources.remote.sampler import Sampler
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire.decoder import Decoder
from gputop_dist.sources.wire.messages import unpacked
from scripts.bench.keys import slowest_key
from tests.support.dumps import write_full_dumps
from tests.support.nodes import Stand
from tests.support.paces import ALL_REDUCE, BACKWARD, DATA, FORWARD
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation
from tests.support.tool import tool

T = TypeVar("T")
Samples = list[tuple[float, list[bytes]]]

_SIZES = 1024, 4096, 16384, 131072
_RANKS_A_NODE = 8
_MOVING_SAMPLES = _TURNS = 3
_GPUS = tuple(
    Gpu(i, f"GPU-{i:036}", "Test GPU", "", 18 << 30, 24 << 30, 97, 281.0, 350.0) for i in range(8)
)


def streams(size: int) -> Samples:
    """What each node would send, with a whole step of calls in each sample, until a rank blocks."""
    program = parallel_job("nccl", size // 32, 8, 4, rounds=8)
    inject(program, "lock", size - 3, len(program.steps[size - 3]) * 7 // 8)
    simulation, stand = Simulation(program), Stand()
    end = simulation.last_move
    times = [end - later / 4 for later in range(_MOVING_SAMPLES, 0, -1)]
    found: Samples = [(moment, []) for moment in (*times, end + 1, end + 2, end + 70)]
    counts = (DATA, 2), (FORWARD, 3), (BACKWARD, 4), (ALL_REDUCE, 1)
    for first in range(0, size, _RANKS_A_NODE):
        sampler = Sampler(stand)
        for step, (moment, lines) in enumerate(found):
            profile = Profile(moment, 0.25, counts, Steps(step, moment, "optimizer", 1))
            progress = Progress(step, 0, 0.625, 5000, step / 5000, "`step` in train()")
            snapshot = simulation.snapshot(moment, range(first, first + _RANKS_A_NODE))
            ranks = tuple(
                replace(s, gpus=(GpuUse(s.rank % 8, 17 << 30),), profile=profile, progress=progress)
                for s in snapshot.ranks
            )
            host = replace(snapshot.hosts[0], gpus=_GPUS, memory_used=1 << 38, memory_limit=1 << 40)
            stand.snapshot = replace(snapshot, ranks=ranks, hosts=(host,))
            request = protocol.Sample(not step, brief=True, host=f"node{first // _RANKS_A_NODE}")
            lines.append(protocol.line_of(sampler.answer(request)))
    return found


class Collections:
    """The garbage collector holds the interpreter, so no key is answered meanwhile."""

    def __init__(self) -> None:
        self.longest = self._began = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = time.process_time()
        else:
            self.longest = max(self.longest, time.process_time() - self._began)


def write_streams(size: int, path: Path) -> None:
    gc.disable()
    with path.open("wb") as file:
        for sample in streams(size):
            pickle.dump(sample, file)


def read_streams(path: Path) -> Iterator[tuple[float, list[bytes]]]:
    """A sample at a time, so that the memory is the monitor's own."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def data_in(line: bytes) -> bytes:
    changes = protocol.reply_in(line)
    assert isinstance(changes, protocol.Changes)
    return changes.data


def seconds_unpacking(lines: list[bytes]) -> float:
    """The floor: libraries undo the framing, zlib and MessagePack, and no row is built."""
    start = time.process_time()
    for line in lines:
        unpacked(data_in(line))
    return time.process_time() - start


def at_scale(size: int, path: Path) -> tuple[float, str]:
    """Return the CPU seconds of the three stages together, and the report."""
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    pool, history, collections = Pool(), History(None), Collections()
    nodes = {f"node{at}": Decoder(pool) for at in range(size // _RANKS_A_NODE)}
    costs, first_memory = [], 0
    for moment, lines in read_streams(path):
        start, parts = time.process_time(), []
        for (name, decoder), line in zip(nodes.items(), lines, strict=True):
            parts.append(Part(name, decoder.decode(data_in(line))))
        snapshot, merged = merge(parts, moment), time.process_time()
        first_memory = first_memory or psutil.Process().memory_info().rss
        view = history.view_of(snapshot)
        diagnosis, sent = time.process_time() - merged, sum(map(len, lines)) / len(lines)
        costs.append((merged - start, diagnosis, seconds_unpacking(lines), sent))
    assert view.verdict.identity == ("hung", "absent", (size - 3,)), view.verdict
    pause = collections.longest
    seconds, key = slowest_key(view)
    memory = psutil.Process().memory_info().rss
    start = time.process_time()
    series = sum(len(family.samples) for family in metrics_of(view))
    stages = {"moving": costs[_MOVING_SAMPLES - 1], "stall begins": costs[-2], "hung": costs[-1]}
    report = [
        f"{size} ranks on {len(nodes)} nodes:",
        *(
            f"  {name}: decoding {decoding:.3f} s (unpacking alone {floor:.3f} s), "
            f"verdict {diagnosis:.3f} s, {sent:.0f} B a node"
            for name, (decoding, diagnosis, floor, sent) in stages.items()
        ),
        f"  slowest key ({key}) {seconds * 1e3:.0f} ms, {memory / 1e6:.0f} MB",
        f"  with one sample, not yet judged: {first_memory / 1e6:.0f} MB",
        f"  longest garbage collection {pause * 1e3:.0f} ms",
        f"  metrics: {series} series in {(time.process_time() - start) * 1e3:.0f} ms",
    ]
    return sum(sum(cost[:2]) for cost in stages.values()), "\n".join(report)


def many_nodes(size: int) -> None:
    """The fastest turn counts, as other programs only ever add time."""
    with tempfile.NamedTemporaryFile() as file:
        path = Path(file.name)
        apart(partial(write_streams, size, path))
        print(min(apart(partial(at_scale, size, path)) for _ in range(_TURNS))[1], flush=True)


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


def apart(task: Callable[[], T]) -> T:
    """In a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(task).result()


def main() -> None:
    for size in map(int, sys.argv[1:]) if sys.argv[1:] else _SIZES:
        many_nodes(size)
    if not sys.argv[1:]:
        apart(long_run)
        apart(many_dumps)


if __name__ == "__main__":
    main()
