"""One rank's samples go in, in order, and its RankStates come out."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from gputop_dist.interpret.advance import Advances
from gputop_dist.interpret.call_log import LogReading
from gputop_dist.interpret.exterior import Outliner
from gputop_dist.interpret.look import Look
from gputop_dist.interpret.side_threads import SideThreads
from gputop_dist.interpret.tables import settings
from gputop_dist.interpret.tables.libraries import library_frames
from gputop_dist.interpret.threads import awaited_by
from gputop_dist.interpret.training import TrainingFollower
from gputop_dist.interpret.waits.blockage import blockage_of
from gputop_dist.interpret.waits.collectives import waits_of
from gputop_dist.interpret.waits.oldest_pending import OldestPending
from gputop_dist.interpret.work.activity import Activity
from gputop_dist.interpret.work.gpu_load import UsualLoad
from gputop_dist.model.advance import Advance
from gputop_dist.model.blockage import Blockage
from gputop_dist.model.coverage import Coverage
from gputop_dist.model.hardware import Gpu
from gputop_dist.model.outline import Outline
from gputop_dist.model.owners import site_of
from gputop_dist.model.profile import Spot
from gputop_dist.model.rank_call import call_of
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.stacks import Thread
from gputop_dist.model.state import Hold, Place, RankState, Resources, Visibility
from gputop_dist.model.wait import NO_WAITS, Certainty, Waits
from gputop_dist.model.work import MAKING_CALLS, Work

# However many ranks there are, they stand in a few places.
_site_of = lru_cache(maxsize=1024)(site_of)
_library_frames = lru_cache(maxsize=1024)(library_frames)


class RankInterpreter:
    def __init__(self, pid: int | None, coverage: Coverage) -> None:
        self.pid, self._coverage = pid, coverage
        self._side_threads, self._training = SideThreads(), TrainingFollower()
        self._advances, self._oldest = Advances(), OldestPending()
        self._activity, self._usual_load = Activity(0.0, 0.0), UsualLoad()
        self._reading: LogReading | None = None
        self._outliner: Outliner | None = None
        self._ooms: int | None = None
        self._oom_at: float | None = None

    def state_of(self, whole: RankSample, gpus: Sequence[Gpu], beside_a_rank: bool) -> RankState:
        sample, thread = self._side_threads.set_aside(whole)
        thread = thread if thread and thread.confirmed else None
        look = self._look(sample, thread, gpus, beside_a_rank)
        advances, log = self._advances, look.reading.log
        advances.note(look, self._side_threads.counts_collectives)
        self._activity.observe(look, advances)
        training, watched = self._training.of(look, advances), self._activity.watched_since
        is_stopped = sample.process_state in ("stopped", "traced")
        visibility = _visibility(sample, is_stopped)
        work = self._work(look, training.spot)
        waits = NO_WAITS if visibility == "none" else self._waits(look, whole)
        since = sample.still_since if sample.dated else None
        return RankState(
            sample.rank, sample.host, sample.pid, sample.seen_at, visibility, look.reading.lazy_log,
            call=call_of(log, waits.current, look.location, since),
            advance=Advance(advances.at, sample.still_since, sample.dated, look.moved_at, watched),
            waits=waits,
            blockage=None if work else self._blockage(look, waits, is_stopped),
            work=work,
            hold=Hold(sample.traced_since) if is_stopped else None,
            place=_place(look, thread),
            start_up=None if advances.model_at else self._training.start_up(sample, log),
            training=training,
            resources=self._resources(look),
            settings=settings.comparable(sample.settings) if log.groups else (),
            outline=self._outline(look, gpus),
        )  # fmt: skip

    def _outline(self, look: Look, gpus: Sequence[Gpu]) -> Outline | None:
        sample, exterior = look.sample, look.sample.exterior
        if exterior is None:
            self._outliner = None
            return None
        self._outliner = self._outliner or Outliner(sample.seen_at - exterior.seconds)
        outline = self._outliner.outline(sample, exterior, look.gpu)
        if gpus and outline.advanced_at == sample.seen_at:
            self._usual_load.note_moving(gpus[0])
        return outline

    def _look(
        self, sample: RankSample, thread: Thread | None, gpus: Sequence[Gpu], beside_a_rank: bool
    ) -> Look:
        if self._activity.began != sample.still_since:
            if gpus and self._activity.began:
                self._usual_load.note_moving(gpus[0])
            self._activity = Activity(sample.still_since, sample.still_since)
        if self._reading is None or not self._reading.is_of(sample):
            self._reading = LogReading(sample, self._coverage.final_entries)
        gpu, stack = self._usual_load.figures(gpus, beside_a_rank), sample.stack
        if thread is None or stack is None or stack.taken_at < sample.still_since:
            return Look(sample, self._reading, self._coverage, gpu)
        site, awaited = _site_of(thread.frames), awaited_by(thread, stack, sample.still_since)
        look = Look(sample, self._reading, self._coverage, gpu, thread, site, awaited)
        is_shared = gpu.is_shared and gpu.load != "works"
        if is_shared and look.gpu_wait_is_inferred and not look.has_call_on_gpu:
            # The rank may as well be computing on the CPU, while another process fills the GPU.
            look.gpu = replace(gpu, load="unclear")
        return look

    def _waits(self, look: Look, whole: RankSample) -> Waits:
        waits = NO_WAITS
        if look.stands_still and whole.process_state != "stopped":
            waits = waits_of(look)
        reading = look.reading if whole is look.sample else LogReading(whole)
        oldest = self._oldest.of(reading, whole.seen_at)
        return replace(waits, oldest_pending=oldest) if oldest else waits

    def _blockage(self, look: Look, waits: Waits, is_stopped: bool) -> Blockage | None:
        if waits.current and waits.current.certainty > Certainty.DOUBTFUL and not is_stopped:
            return None
        return blockage_of(look, self._side_threads)

    def _work(self, look: Look, spot: Spot | None) -> Work | None:
        if look.sample.process_state == "stopped":
            return None
        if not look.stands_still:
            return MAKING_CALLS
        kind = "compile" if look.work and spot and spot.part == "compile" else look.work
        return self._activity.described(look, kind) if kind else None

    def _resources(self, look: Look) -> Resources:
        sample = look.sample
        if sample.allocators:
            before, self._ooms = self._ooms, sum(found.ooms for found in sample.allocators)
            if before is not None and self._ooms > before:
                self._oom_at = sample.seen_at
        workers = (stack.main for stack in sample.stacks if stack.is_worker)
        sites = (_site_of(t.frames) for t in workers if t and t.confirmed and not t.call)
        return Resources(
            sample.uses_cuda, sample.gpus, look.gpu.load, sample.allocators, self._oom_at,
            _without_files(sample.memory, sample.file_memory),
            _without_files(sample.workers_memory, sample.workers_file_memory),
            sample.loader_memory, next(filter(None, sites), None), sample.cores,
        )  # fmt: skip


def _visibility(sample: RankSample, is_stopped: bool) -> Visibility:
    if sample.sight == "none" and sample.torch_loaded and not is_stopped:
        return "none"
    return "stacks" if sample.sight == "stacks" else "collectives"


def _place(look: Look, thread: Thread | None) -> Place | None:
    stack = look.sample.stack
    if stack is None or thread is None:
        return None
    unmoved_since = thread.same_since if thread.still and not thread.looping else None
    facts = thread.facts if look.trainer else None
    return Place(
        _site_of(thread.frames), stack.taken_at, thread.call is not None, unmoved_since,
        look.trainer is not None, facts.exception if facts else None, facts.scopes if facts else (),
        _library_frames(thread.frames) if look.trainer else (),
    )  # fmt: skip


def _without_files(resident: int | None, of_files: int | None) -> int | None:
    return None if resident is None or of_files is None else max(0, resident - of_files)
