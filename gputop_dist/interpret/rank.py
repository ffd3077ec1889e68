"""One rank's samples go in, in order, and its RankStates come out."""

from gputop_dist.interpret.activity import Activity, in_gpu_wait
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.causes import cause_of
from gputop_dist.interpret.errors import death_of
from gputop_dist.interpret.evidence import Evidence
from gputop_dist.interpret.owners import site_of
from gputop_dist.interpret.phases import phase_of
from gputop_dist.interpret.waits import waits_of
from gputop_dist.model.call_log import CallLog
from gputop_dist.model.code import Frame
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Stack
from gputop_dist.model.state import RankState, StackState
from gputop_dist.model.wait import Certainty


class RankInterpreter:
    """It keeps what takes time to learn, or to compute, for as long as the rank stands still."""

    __slots__ = ("_activity", "_frames", "_reading", "_site", "pid")

    def __init__(self, pid: int | None) -> None:
        self.pid = pid
        self._reading: LogReading | None = None
        self._activity: Activity | None = None
        self._frames: tuple[Frame, ...] = ()
        self._site: Frame | None = None

    def state_of(self, sample: RankSample, is_stale: bool, from_dumps: bool) -> RankState:
        own_stack = sample.stack
        stack = self._stack_state(sample, own_stack)
        rank = self._evidence(sample, own_stack, stack, from_dumps)
        activity, log, exit = rank.activity, rank.reading.log, sample.exit
        stands_still = sample.looks >= 2
        if stands_still:
            activity.observe(sample, rank.main, rank.location, rank.awaits_gpu)
        is_stopped = sample.process_state in ("stopped", "traced")
        can_run = not exit and sample.process_state != "stopped"
        is_unread = sample.sight == "none" and sample.torch_loaded and not is_stopped
        is_blind = not exit and (is_stale or is_unread)
        is_working = can_run and (not stands_still or activity.work is not None)
        wait, if_ahead = waits_of(rank) if stands_still and can_run and not is_blind else (None, ())
        is_held_up = wait is not None and wait.certainty > Certainty.DOUBTFUL and not is_stopped
        return RankState(
            rank=sample.rank,
            host=sample.host,
            pid=sample.pid,
            seen_at=sample.seen_at,
            is_blind=is_blind,
            by_stacks_alone=sample.sight == "stacks",
            is_dated=sample.dated,
            stands_still=stands_still,
            still_since=sample.still_since,
            watched=activity.watched,
            moved_at=activity.moved_at,
            work=activity.work,
            is_working=is_working,
            idles_in_call=_idles_in_call(sample, log),
            calls=log,
            wait=wait,
            waits_if_ahead=if_ahead,
            is_stopped=is_stopped,
            cause=None if is_working or is_held_up else cause_of(rank),
            death=death_of(sample.rank, exit) if exit else None,
            phase=phase_of(sample, log),
            stack=stack,
            location=rank.location,
            worker_location=_worker_location(sample),
            uses_gpu=sample.uses_cuda,
            gpus=sample.gpus,
            memory=sample.memory,
            workers_memory=sample.workers_memory,
            loader_memory=sample.loader_memory,
        )

    def _stack_state(self, sample: RankSample, stack: Stack | None) -> StackState | None:
        main = stack.main if stack else None
        if stack is None or main is None or not main.confirmed:
            return None
        if main.frames is not self._frames:
            self._frames, self._site = main.frames, site_of(main.frames)
        is_fresh = stack.taken_at >= sample.still_since
        unmoved_since = main.same_since if main.still and not main.looping else None
        return StackState(
            self._site, stack.taken_at, is_fresh, main.call is not None, unmoved_since
        )

    def _evidence(
        self, sample: RankSample, stack: Stack | None, state: StackState | None, from_dumps: bool
    ) -> Evidence:
        if self._reading is None or not self._reading.is_of(sample):
            self._reading = LogReading(sample, from_dumps)
        if self._activity is None or self._activity.began != sample.still_since:
            self._activity = Activity(sample.still_since)
        main, site = (
            (stack.main, state.site) if stack and state and state.is_fresh else (None, None)
        )
        awaits_gpu = in_gpu_wait(sample, main)
        return Evidence(
            sample, self._reading, self._activity, stack, main, site, awaits_gpu, from_dumps
        )


def _idles_in_call(sample: RankSample, log: CallLog) -> bool:
    if not log.pending or log.pending[-1].operation.traits.on_stream:
        return False
    return sample.effort is None or sample.effort.cpu <= sample.effort.seconds / 2


def _worker_location(sample: RankSample) -> Frame | None:
    for stack in sample.stacks:
        main = stack.main if stack.is_worker else None
        if main and main.confirmed and not main.call and (site := site_of(main.frames)):
            return site
    return None
