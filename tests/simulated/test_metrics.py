"""The metrics of generated jobs, large ones too."""

import pytest
from msgspec.structs import replace

from gputop_dist.model.hardware import Allocator, Gpu, GpuUse
from gputop_dist.monitor.history import History
from gputop_dist.report.metrics import metrics_of
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation

GPUS = tuple(Gpu(n, f"GPU-{n}", memory_used=n, memory_total=10, utilization=50) for n in range(8))


def hung_view(size):
    program = parallel_job("nccl", size, rounds=2, layers=1)
    assert inject(program, "lock", size - 3, len(program.steps[0]) // 2)
    simulation, history = Simulation(program), History(None)
    for later in (1, 2, 70):
        snapshot = simulation.snapshot(simulation.last_move + later)
        ranks = tuple(
            replace(
                s, gpus=(GpuUse(s.rank % 8, 5),), allocators=(Allocator(s.rank % 8, 3, 4, 4, 0, 0),)
            )
            for s in snapshot.ranks
        )
        hosts = tuple(replace(h, gpus=GPUS, memory_used=3, memory_limit=4) for h in snapshot.hosts)
        view = history.view_of(replace(snapshot, ranks=ranks, hosts=hosts))
    return view


def series_of(view):
    samples = [sample for family in metrics_of(view) for sample in family.samples]
    found = {(s.name.removeprefix("gputop_dist_"), *s.labels.values()): s.value for s in samples}
    assert len(found) == len(samples), "Prometheus would refuse a series that comes twice"
    return found


def test_a_small_job_has_series_for_each_rank():
    series = series_of(hung_view(8))
    assert [series["rank_suspect", str(rank)] for rank in range(8)] == [0, 0, 0, 0, 0, 1, 0, 0]
    assert [key[1] for key, value in series.items() if key[0] == "status" and value] == ["hung"]
    assert series["highest_sequence_number", "0"] >= series["lowest_sequence_number", "0"]
    assert (series["rank_gpu_allocated_bytes", "5", "5"], series["steps_per_second",]) == (3, 0)
    assert (series["fullest_host_memory_ratio",], series["fullest_gpu_memory_ratio",]) == (
        0.75,
        0.7,
    )
    assert (series["mean_gpu_utilization_ratio",], series["ranks", "waiting"]) == (0.5, 7)


@pytest.mark.parametrize(("suspects", "most"), [(1, 150), (16_384, 5000)])
def test_a_job_of_16384_ranks_has_few_series(suspects, most):
    view = hung_view(8)
    sample, status, (host,) = (
        view.snapshot.ranks[0],
        view.assessment.statuses[0],
        view.snapshot.hosts,
    )
    ranks = tuple(replace(sample, rank=rank, host=f"n{rank // 8}") for rank in range(16_384))
    hosts = tuple(replace(host, name=f"n{number}") for number in range(2048))
    verdict = replace(view.verdict, ranks=tuple(range(16_384)[-suspects:]))
    statuses = dict.fromkeys(range(16_384), status)
    view = replace(
        view,
        snapshot=replace(view.snapshot, ranks=ranks, hosts=hosts),
        assessment=replace(view.assessment, verdict=verdict, statuses=statuses),
    )
    series = series_of(view)
    assert len(series) < most
    assert (series["suspects",], series["rank_suspect", str(verdict.ranks[0])]) == (suspects, 1)


def test_before_the_first_sample_nothing_is_claimed():
    assert [key for key, value in series_of(None).items() if value] == [("status", "unknown")]
