"""How far the start-up of a rank, or of its launcher, has come."""

from gputop_dist.interpret import frames as known
from gputop_dist.interpret.calls import INIT
from gputop_dist.model.call_log import CallLog
from gputop_dist.model.snapshot import Job, RankSample
from gputop_dist.model.state import Phase


def phase_of(sample: RankSample, log: CallLog) -> Phase | None:
    if not sample.torch_loaded:
        return "imports"
    if sample.groups:
        if log.last_done or sample.groups[0].issued is None:
            return None
        calls = sum((group.issued or 0) + group.p2p_count for group in sample.groups)
        return None if calls > 1 else "first collective"
    main = sample.main_thread
    if main and main.call and main.call.op == INIT:
        return "process group"
    if main and known.IMPORT.is_among(main.frames):
        return "imports"
    return None if sample.sight in ("stacks", "none") else "set-up"


def rendezvous_since(job: Job) -> float | None:
    main = job.launcher_stack.main if job.launcher_stack else None
    if main is None or not known.RENDEZVOUS.is_among(main.frames):
        return None
    return job.started_at or main.same_since
