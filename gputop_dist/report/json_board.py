"""The JSON of `jobs`. Its fields are a promise: add, and never rename or remove."""

from collections.abc import Iterable

from gputop_dist.model.board import Board, BoardJob
from gputop_dist.model.hardware import Gpu, card_and_instance
from gputop_dist.model.wording import sentence
from gputop_dist.report.board import gpu_memory_of, world_size_of
from gputop_dist.report.json_values import Json, rounded
from gputop_dist.report.progress import progress_of, seconds_left


def board_json(board: Board) -> Json:
    return {
        "time": round(board.time, 3),
        "jobs": list(map(_job, board.jobs)),
        "gpus": list(map(_gpu, board.gpus)),
        "other_processes": [
            {
                "pid": own.pid,
                "user": own.user,
                "name": own.name,
                "gpus": _cards(holding.gpu for holding in held),
                "gpu_memory_bytes": gpu_memory_of(held),
                "launcher_gone": own.has_lost_its_launcher,
            }
            for own, held in board.bystanders
        ],
    }


def _cards(indices: Iterable[int]) -> list[int]:
    return sorted({card_and_instance(index)[0] for index in indices})


def _job(job: BoardJob) -> Json:
    listed, view = job.listed, job.view
    rate, left = view and view.assessment.rate, seconds_left(view) if view else None
    unread = sentence(job.problem or "the job's first sample has not come")
    return {
        "pid": listed.pid,
        "user": listed.user,
        "launcher": listed.launcher,
        "script": listed.script or None,
        "cwd": listed.folder,
        "world_size": world_size_of(job),
        "gpus": _cards(job.gpus),
        "status": view.verdict.status if view else "unknown",
        "kind": view and view.verdict.kind,
        "ranks": view.verdict.ranks if view else (),
        "summary": view.explanation.summary if view else unread,
        "warnings": sorted({own.kind for own in view.assessment.findings}) if view else (),
        "step": view and progress_of(view).step,
        "steps_per_second": rounded(rate.per_second) if rate else None,
        "seconds_left": None if left is None else round(left, 1),
        "host_memory_bytes": listed.memory or None,
        "gpu_memory_bytes": gpu_memory_of(job.holdings),
        "launcher_gone": listed.has_lost_its_launcher,
    }


def _gpu(gpu: Gpu) -> Json:
    index, instance = card_and_instance(gpu.index)
    return {
        "index": index,
        "mig_instance": instance,
        "name": gpu.name or None,
        "memory_used_bytes": gpu.memory_used,
        "memory_total_bytes": gpu.memory_total,
        "utilization_percent": gpu.utilization,
    }
