"""One rank's samples go in, in order, and its RankStates come out."""

from collections.abc import Sequence

from gputop_dist.interpret import settings
from gputop_dist.interpret.activity import Activity, in_gpu_wait, is_polling
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.causes import cause_of
from gputop_dist.interpret.errors import death_of
from gputop_dist.interpret.evidence import Evidence
from gputop_dist.interpret.gpu_load import UsualLoad, is_full
from gputop_dist.interpret.oldest_pending import OldestPending
from gputop_dist.interpret.owners import site_of
from gputop_dist.interpret.parts import as_fetching, spot_of, with_call
from gputop_dist.interpret.phases import phase_of
from gputop_dist.interpret.time_use import Forecast, RecentTime
from gputop_dist.interpret.training import TrainingPart, awaited_by
from gputop_dist.interpret.waits import Waits, waits_of
from gputop_dist.model.call_log import CallLog
from gputop_dist.model.code import Frame
from gputop_dist.model.hardware import Gpu, Load
from gputop_dist.model.profile import Spot
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Thread
from gputop_dist.model.state import RankState, StackState
from gputop_dist.model.wait import Certainty

_BUSIEST_FIRST: tuple[Load | None, ...] = "works", None, "waits", "rests"


class RankInterpreter:
    """It keeps what takes time to learn, or to compute, for as long as the rank stands still."""

    __slots__ = (
        *("_activity", "_frames", "_oldest", "_reading", "_site", "_training", "_usual"),
        *("_forecast", "_ooms", "_passes", "_spot", "_time", "pid"),
    )

    def __init__(self, pid: int | None) -> None:
        self.pid = pid
        self._usual = UsualLoad()
        self._ooms: tuple[int | None, float | None] = None, None
        self._oldest = OldestPending()
        self._training = TrainingPart()
        self._reading: LogReading | None = None
        self._activity: Activity | None = None
        self._frames: tuple[Frame, ...] = ()
        self._site: Frame | None = None
        self._spot: Spot | None = None
        self._passes: int | None = None
        self._time, self._forecast = RecentTime(), Forecast()

    def state_of(
        self, sample: RankSample, gpus: Sequence[Gpu], is_stale: bool, from_dumps: bool
    ) -> RankState:
        whole, (sample, trainer) = sample, self._training.of(sample)
        has_moved = self._activity is not None and self._activity.began != sample.still_since
        if has_moved and gpus:
            self._usual.note_moving(gpus[0])
        load = self._load_of(gpus)
        stack = self._stack_state(sample, trainer)
        rank = self._evidence(sample, trainer, stack, gpus, from_dumps)
        activity, log, exit = rank.activity, rank.reading.log, sample.exit
        stands_still = sample.looks >= 2
        if stands_still:
            spins = rank.awaits_gpu or is_polling(rank.trainer)
            activity.observe(sample, rank.trainer, rank.awaited, rank.location, spins)
            if rank.awaits_gpu and not (log.pending or rank.reading.unfinished) and load == "works":
                activity.note_gpu_work(sample.seen_at)
        facts = rank.trainer.facts if rank.trainer else None
        is_stopped = sample.process_state in ("stopped", "traced")
        can_run = not exit and sample.process_state != "stopped"
        is_unread = sample.sight == "none" and sample.torch_loaded and not is_stopped
        is_blind = not exit and (is_stale or is_unread)
        is_working = can_run and (not stands_still or activity.work is not None)
        waits = waits_of(rank) if stands_still and can_run and not is_blind else Waits()
        wait = waits.sure
        is_held_up = wait is not None and wait.certainty > Certainty.DOUBTFUL and not is_stopped
        whole_log = log if whole is sample else LogReading(whole, from_dumps).log
        if self._passes == 0 and sample.backward_passes:
            self._time = RecentTime()  # Its start-up says nothing of how it trains.
        self._passes = sample.backward_passes
        if sample.profile:
            self._time.note(sample.profile)
        if sample.progress:
            self._forecast.note(sample.progress, sample.seen_at)
        place = self._place(rank.trainer, sample.uses_cuda)
        compiles = activity.work and place and place.part == "compile"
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
            work="compile" if compiles else activity.work,
            is_working=is_working,
            repeats_since=_repeats_since(rank),
            is_undecided=self._training.is_undecided,
            may_train_elsewhere=self._training.may_train_elsewhere,
            backward_passes=sample.backward_passes,
            may_train=_may_train(sample),
            idles_in_call=_idles_in_call(sample, log),
            calls=log,
            wait=wait,
            waits_if_ahead=waits.if_ahead,
            wait_if_level=waits.if_level,
            oldest_pending=None if exit or is_blind else self._oldest.of(whole_log, sample.seen_at),
            is_stopped=is_stopped,
            traced_since=sample.traced_since,
            cause=None if is_working or is_held_up else cause_of(rank),
            death=death_of(sample.rank, exit, sample.pid is not None) if exit else None,
            phase=phase_of(sample, log),
            stack=stack,
            location=rank.location,
            exception=facts.exception if facts else None,
            scopes=facts.scopes if facts else (),
            worker_location=_worker_location(sample),
            place=place,
            time_use=self._time.use,
            progress=sample.progress,
            ends_at=self._forecast.ends_at,
            uses_gpu=sample.uses_cuda,
            gpus=sample.gpus,
            gpu_load=load,
            allocators=sample.allocators,
            oom_at=self._last_oom(sample),
            memory=sample.memory,
            workers_memory=sample.workers_memory,
            loader_memory=sample.loader_memory,
            settings=settings.comparable(sample.settings),
        )

    def _place(self, trainer: Thread | None, uses_gpu: bool) -> Spot | None:
        if trainer is None or not trainer.frames:
            return self._time.commonest
        self._spot = self._spot or spot_of(trainer.frames)
        spot, sampled = with_call(self._spot, trainer.callee, uses_gpu), self._time.commonest
        # Frames alone do not show that a loop is fetching its own batch.
        is_fetching = sampled and sampled.part == "data" and sampled.places == spot.places
        return as_fetching(spot) if is_fetching else spot

    def _last_oom(self, sample: RankSample) -> float | None:
        if sample.allocators:
            count, (before, at) = sum(found.ooms for found in sample.allocators), self._ooms
            self._ooms = count, sample.seen_at if before is not None and count > before else at
        return self._ooms[1]

    def _load_of(self, gpus: Sequence[Gpu]) -> Load | None:
        """Of a rank with several, the busiest's."""
        loads = {self._usual.load_of(gpu) for gpu in gpus}
        return next((load for load in _BUSIEST_FIRST if load in loads), None)

    def _stack_state(self, sample: RankSample, thread: Thread | None) -> StackState | None:
        stack = sample.stack
        if stack is None or thread is None or not thread.confirmed:
            return None
        if thread.frames is not self._frames:
            self._frames, self._site, self._spot = thread.frames, site_of(thread.frames), None
        is_fresh = stack.taken_at >= sample.still_since
        unmoved_since = thread.same_since if thread.still and not thread.looping else None
        return StackState(
            self._site, stack.taken_at, is_fresh, thread.call is not None, unmoved_since
        )

    def _evidence(
        self,
        sample: RankSample,
        thread: Thread | None,
        state: StackState | None,
        gpus: Sequence[Gpu],
        from_dumps: bool,
    ) -> Evidence:
        if self._reading is None or not self._reading.is_of(sample):
            self._reading = LogReading(sample, from_dumps)
        if self._activity is None or self._activity.began != sample.still_since:
            self._activity = Activity(sample.still_since)
        stack = sample.stack
        trainer, site = (thread, state.site) if state and state.is_fresh else (None, None)
        awaited = awaited_by(trainer, stack, sample.still_since)
        is_gpu_full = is_full(gpus)
        if is_gpu_full is None and trainer and trainer.callee is None:
            # With neither NVML nor the call's name, an unfinished collective is what fills it.
            pending = (entry.operation.traits for entry in self._reading.log.pending)
            is_gpu_full = (
                any(t.on_stream for t in pending) or bool(self._reading.unfinished) or None
            )
        awaits_gpu = in_gpu_wait(sample, trainer, is_gpu_full)
        return Evidence(
            sample,
            self._reading,
            self._activity,
            stack,
            trainer,
            awaited,
            self._training.has_lost_its_issuers(stack),
            site,
            awaits_gpu,
            from_dumps,
        )


def _repeats_since(rank: Evidence) -> float | None:
    """One native call shows nothing new either, however well it gets on."""
    trainer = rank.trainer
    if rank.activity.work != "cpu" or not (trainer and trainer.facts and trainer.looping):
        return None
    return max(trainer.facts.changed_at, rank.activity.grew_at)


def _may_train(sample: RankSample) -> bool:
    if sample.backward_passes != 0 or sample.stack is None:
        return True
    return any(
        not t.facts or t.facts.training_sign == "calls_backward" for t in sample.stack.threads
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
