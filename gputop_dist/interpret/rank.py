"""One rank's samples go in, in order, and its RankStates come out."""

from collections.abc import Sequence

from gputop_dist.interpret import settings
from gputop_dist.interpret.activity import Activity
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.causes import cause_of
from gputop_dist.interpret.evidence import Evidence, is_current
from gputop_dist.interpret.gpu_load import Fill, UsualLoad
from gputop_dist.interpret.oldest_pending import OldestPending
from gputop_dist.interpret.parts import as_fetching
from gputop_dist.interpret.phases import phase_of
from gputop_dist.interpret.stance import UNKNOWN_STANCE, Stance, stance_of
from gputop_dist.interpret.time_use import Forecast, RecentTime
from gputop_dist.interpret.training import TrainingPart
from gputop_dist.interpret.waits import Waits, waits_of
from gputop_dist.model.call_log import CallLog
from gputop_dist.model.code import Frame
from gputop_dist.model.coverage import Coverage
from gputop_dist.model.hardware import Gpu
from gputop_dist.model.owners import site_of
from gputop_dist.model.profile import Spot
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Stack, Thread
from gputop_dist.model.state import RankState, StackState
from gputop_dist.model.wait import Certainty

_NO_WAITS = Waits()
_DOUBTFUL = Certainty.DOUBTFUL


class RankInterpreter:
    """It keeps what takes time to learn, or to compute, for as long as the rank stands still."""

    __slots__ = (
        *("_activity", "_forecast", "_oldest", "_ooms", "_passes", "_reading", "_time"),
        *("_stance", "_stance_basis", "_training", "_usual", "_waits", "_waits_basis"),
        *("_coverage", "pid"),
    )

    def __init__(self, pid: int | None, coverage: Coverage) -> None:
        self.pid, self._coverage = pid, coverage
        self._usual = UsualLoad()
        self._ooms: tuple[int | None, float | None] = None, None
        self._oldest = OldestPending()
        self._training = TrainingPart()
        self._reading: LogReading | None = None
        self._activity: Activity | None = None
        self._stance, self._waits = UNKNOWN_STANCE, _NO_WAITS
        self._stance_basis: object = None
        """All that the stance follows from. So it is with the waits."""
        self._waits_basis: object = None
        self._passes: int | None = None
        self._time, self._forecast = RecentTime(), Forecast()

    def state_of(self, whole: RankSample, gpus: Sequence[Gpu], fill: Fill) -> RankState:
        training, reading, activity = self._training, self._reading, self._activity
        sample, thread = training.of(whole)
        if activity is None or activity.began != sample.still_since:
            if activity is not None and gpus:
                self._usual.note_moving(gpus[0])
            activity = self._activity = Activity.since(sample.still_since)
        if reading is None or not reading.is_of(sample):
            reading = self._reading = LogReading(sample, self._coverage.final_entries)
        log, load = reading.log, self._usual.busiest_load(gpus)
        stack, stance, stack_state = sample.stack, UNKNOWN_STANCE, None
        if stack is not None and thread is not None and thread.confirmed:
            stance = self._stance_in(sample, stack, thread, reading, fill)
            stack_state = _stack_state(stack, thread, stance)
        stands_still = sample.looks >= 2
        if stands_still:
            activity.observe(sample, stance.trainer, stance.awaited, stance.location, stance.spins)
            if stance.awaits_gpu and not (log.pending or reading.unfinished) and load == "works":
                activity.note_gpu_work(sample.seen_at)
        work = activity.work
        is_stopped = sample.process_state in ("stopped", "traced")
        can_run = sample.process_state != "stopped"
        is_blind = sample.sight == "none" and sample.torch_loaded and not is_stopped
        is_working = can_run and (not stands_still or work is not None)
        waits = _NO_WAITS
        if stands_still and can_run and not is_blind:
            waits = self._waits_in(sample, stack, stance, reading, activity)
        wait, cause, oldest_pending = waits.sure, None, None
        if not (is_working or (wait and wait.certainty > _DOUBTFUL and not is_stopped)):
            cause = cause_of(self._evidence(sample, stance, reading, activity))
        if not is_blind:
            whole_log = log if whole is sample else LogReading(whole).log
            oldest_pending = self._oldest.of(whole_log, sample.seen_at)
        self._follow_progress(sample)
        place = self._time.commonest if stance.spot is None else self._place(stance.spot)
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
            work="compile" if work and place and place.part == "compile" else work,
            is_working=is_working,
            repeats_since=_repeats_since(stance.trainer, activity) if work == "cpu" else None,
            is_undecided=training.is_undecided,
            may_train_elsewhere=training.may_train_elsewhere,
            backward_passes=sample.backward_passes,
            may_train=sample.backward_passes != 0 or _may_yet_train(stack),
            idles_in_call=_idles_in_call(sample, log),
            log=reading.lazy_log,
            has_groups=bool(log.groups),
            wait=wait,
            waits_if_ahead=waits.if_ahead,
            wait_if_level=waits.if_level,
            oldest_pending=oldest_pending,
            call=call_of(log, wait, stance.location, sample.still_since if sample.dated else None),
            is_stopped=is_stopped,
            traced_since=sample.traced_since,
            cause=cause,
            death=None,
            phase=phase_of(sample, log),
            stack=stack_state,
            location=stance.location,
            exception=stance.exception,
            scopes=stance.scopes,
            worker_location=_worker_location(sample.stacks),
            place=place,
            time_use=self._time.use,
            progress=sample.progress,
            ends_at=self._forecast.ends_at,
            uses_gpu=sample.uses_cuda,
            gpus=sample.gpus,
            gpu_load=load,
            allocators=sample.allocators,
            oom_at=self._last_oom(sample),
            memory=_without_files(sample.memory, sample.file_memory),
            workers_memory=_without_files(sample.workers_memory, sample.workers_file_memory),
            loader_memory=sample.loader_memory,
            settings=settings.comparable(sample.settings),
        )

    def _stance_in(
        self,
        sample: RankSample,
        stack: Stack,
        thread: Thread,
        reading: LogReading,
        fill: Fill,
    ) -> Stance:
        is_fresh = stack.taken_at >= sample.still_since
        spell = (sample.still_since, reading, fill, sample.uses_cuda) if is_fresh else None
        # The rules tell threads apart by identity. The basis keeps these alive, and so their ids.
        basis = id(stack.threads), stack.threads, id(thread), thread, spell
        if basis != self._stance_basis:
            self._stance_basis = basis
            self._stance = stance_of(sample, stack, thread, reading, fill)
        return self._stance

    def _waits_in(
        self,
        sample: RankSample,
        stack: Stack | None,
        stance: Stance,
        reading: LogReading,
        activity: Activity,
    ) -> Waits:
        seen = stack and (
            stack.threads, stack.taken_at >= sample.still_since, is_current(stack, activity)
        )  # fmt: skip
        basis = (
            reading, stance, seen, activity.work, activity.moved_at,
            sample.still_since, sample.uses_cuda, sample.sight,
        )  # fmt: skip
        if basis != self._waits_basis:
            self._waits_basis = basis
            self._waits = waits_of(self._evidence(sample, stance, reading, activity))
        return self._waits

    def _evidence(
        self, sample: RankSample, stance: Stance, reading: LogReading, activity: Activity
    ) -> Evidence:
        stack = sample.stack
        return Evidence(
            sample, reading, activity, stack, stance.trainer, stance.awaited,
            self._training.has_lost_its_issuers(stack), stance.location, stance.awaits_gpu,
            self._coverage,
        )  # fmt: skip

    def _follow_progress(self, sample: RankSample) -> None:
        if self._passes == 0 and sample.backward_passes:
            self._time = RecentTime()  # Its start-up says nothing of how it trains.
        self._passes = sample.backward_passes
        if sample.profile is not None:
            self._time.note(sample.profile)
        if sample.progress is not None:
            self._forecast.note(sample.progress, sample.seen_at)

    def _place(self, spot: Spot) -> Spot:
        sampled = self._time.commonest
        # Frames alone do not show that a loop is fetching its own batch.
        is_fetching = sampled and sampled.part == "data" and sampled.places == spot.places
        return as_fetching(spot) if is_fetching else spot

    def _last_oom(self, sample: RankSample) -> float | None:
        if sample.allocators:
            count, (before, at) = sum(found.ooms for found in sample.allocators), self._ooms
            self._ooms = count, sample.seen_at if before is not None and count > before else at
        return self._ooms[1]


def _without_files(resident: int | None, of_files: int | None) -> int | None:
    return None if resident is None or of_files is None else max(0, resident - of_files)


def _stack_state(stack: Stack, thread: Thread, stance: Stance) -> StackState:
    is_fresh, in_call = stance.trainer is not None, thread.call is not None
    unmoved_since = thread.same_since if thread.still and not thread.looping else None
    return StackState(stance.site, stack.taken_at, is_fresh, in_call, unmoved_since)


def _repeats_since(trainer: Thread | None, activity: Activity) -> float | None:
    """Of a rank that burns CPU. One native call shows nothing new, however well it gets on."""
    if not (trainer and trainer.facts and trainer.looping):
        return None
    return max(trainer.facts.changed_at, activity.grew_at)


def _may_yet_train(stack: Stack | None) -> bool:
    return stack is None or any(
        not t.facts or t.facts.training_sign == "calls_backward" for t in stack.threads
    )


def _idles_in_call(sample: RankSample, log: CallLog) -> bool:
    if not log.pending or log.pending[-1].operation.traits.on_stream:
        return False
    return sample.effort is None or sample.effort.cpu <= sample.effort.seconds / 2


def _worker_location(stacks: tuple[Stack, ...]) -> Frame | None:
    for stack in stacks:
        main = stack.main if stack.is_worker else None
        if main and main.confirmed and not main.call and (site := site_of(main.frames)):
            return site
    return None
