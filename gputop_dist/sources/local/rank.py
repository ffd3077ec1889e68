"""Samples one rank."""

import signal
import threading
import time

from msgspec.structs import replace

from gputop_dist.interpret.stillness import Stillness
from gputop_dist.interpret.tables.backends import backend
from gputop_dist.interpret.tables.libraries import NAMED_IN_TORCH
from gputop_dist.interpret.tables.operations import operation_from_record
from gputop_dist.model.hardware import Allocator, Cores
from gputop_dist.model.snapshot import Exit, ProcessState, RankSample
from gputop_dist.probes.collectives import Collectives, Naming
from gputop_dist.probes.gpu.owners import Signs, visible_in
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.cores import cores_of
from gputop_dist.probes.linux.effort import EffortMeter
from gputop_dist.probes.linux.rank_logs import RankLogs, ReadersOf
from gputop_dist.probes.process import LOADER_WORKER, Process
from gputop_dist.sources.lanes import Lane
from gputop_dist.sources.local.exterior import ExteriorMeter
from gputop_dist.sources.local.loader_cost import LoaderCost
from gputop_dist.sources.local.rank_profile import RankProfile
from gputop_dist.sources.local.rank_stacks import RankStacks
from gputop_dist.sources.local.roster import RankProcess

NAMING = Naming(operation_from_record, NAMED_IN_TORCH.has_file)
_PROCESS_STATES: dict[str, ProcessState] = {"D": "disk", "T": "stopped", "t": "traced"}


class RankProbe:
    def __init__(self, member: RankProcess, host: str, readers_of: ReadersOf) -> None:
        self.member = member
        self.process = process = member.process
        self._logs = RankLogs(process, readers_of)
        self.lane = Lane()
        self.stacks = RankStacks(process)
        self.profile = RankProfile(process)
        self.children: list[Process] = []
        self._loader_cost = LoaderCost()
        self._updating = threading.Lock()
        self.unknown_layout = False
        self.gpu_signs = Signs()
        self._free_at = self._ran_at = 0.0
        self._meter = EffortMeter(process.pid)
        self._exterior = ExteriorMeter(process.pid)
        self._stillness = Stillness()
        now = time.time()
        self.sample = RankSample(member.rank, host, now, pid=process.pid, still_since=now, looks=0)

    def update(self, **changes: object) -> None:
        """Its own thread and the sampler's both do this. What is read after its end is dropped."""
        with self._updating:
            if self.sample.exit is None or "exit" in changes:
                self.sample = replace(self.sample, **changes)

    @property
    def has_new_stack(self) -> bool:
        """Whether its threads were just found otherwise than its sample shows them."""
        found, shown = self.stacks.own.stack, self.sample.stack
        return found is not None and (shown is None or found.threads is not shown.threads)

    def read_collectives(self) -> None:
        """One look at the counters and the ring. A failed one leaves the last, with its age."""
        process, sample = self.process, self.sample
        # A rank cannot load torch or a driver without running.
        if process.gpu_maker is None and self._ran_at >= process.image_read_at:
            process.refresh_image()
        state = process.collectives(NAMING)
        if state is None and sample.sight in ("ring", "counters"):
            return
        state = state or Collectives("none")
        stat = process.stat()
        if stat is None or stat.exiting:
            return
        now = time.time()
        self.unknown_layout = state.unknown_layout
        since, dated, looks = self._stillness.after_look(state.groups, state.history, now)
        self.update(
            seen_at=now,
            sight=state.sight,
            groups=state.groups,
            history=state.history,
            still_since=since,
            dated=dated,
            looks=looks,
            backward_passes=process.backward_passes(),
        )

    def read_resources(self, workers: list[int], is_crowded: bool) -> None:
        process = self.process
        stat = process.stat()
        if stat is None or stat.exiting:
            return
        self._follow_threads()
        stacks, own = self.stacks.current(), self.stacks.own.stack
        awaited = {child.pid for thread in own.threads for child in thread.children} if own else ()
        usage = self._meter.measure(stat, workers, awaited)
        if usage.effort is None or usage.effort.cpu or usage.effort.others:
            self._ran_at = time.time()
        sight = self.sample.sight
        if sight in ("none", "stacks"):
            sight = "stacks" if stacks else "none"
        state = _PROCESS_STATES.get(stat.state, "alive")
        if state == "traced" and (usage.effort is None or usage.effort.wakeups):
            state = "alive"  # A profiler lets go again. A debugger holds it from look to look.
        claim, allocators = process.claim, process.allocators()
        self.profile.uses_gpu = uses_gpu = self._uses_gpu(allocators)
        settings = process.settings()  # This reads its variables anew.
        environments = process.last_variables or process.environment, process.environment
        visible = dict.fromkeys(visible_in(found, process.gpu_maker) for found in environments)
        self.gpu_signs = Signs(uses_gpu, allocators or (), tuple(visible))
        loaders = [pid for pid, child in usage.children.items() if child.name == LOADER_WORKER]
        self.profile.loaders = loaders
        self.profile.children = [child.pid for child in self.children if child.is_python]
        self.profile.count_workers_cpu(usage.children_cpu)
        self.update(
            rank=self.member.rank,
            rank_inferred=self.member.inferred,
            local_rank=claim.local_rank if claim else None,
            process_state=state,
            cpu_percent=usage.cpu_percent,
            memory=stat.rss,
            workers_memory=sum(child.rss for child in usage.children.values()),
            file_memory=procfs.file_memory([process.pid]),
            workers_file_memory=procfs.file_memory(usage.children),
            loader_memory=self._loader_cost.estimate(loaders) if is_crowded else None,
            workers=len(workers),
            effort=usage.effort,
            uses_cuda=uses_gpu,
            torch_loaded=process.image is not None or process.denied,
            sight=sight,
            stacks=stacks,
            settings=settings,
            traced_since=self._traced_since(stat.state == "t"),
            cores=self._cores(loaders),
            exterior=self._exterior.measure(self.children, self._logs.written_at())
            if process.memory_denied and not process.denied
            else None,
        )

    def _cores(self, loaders: list[int]) -> Cores | None:
        """A worker may have been given other cores than its rank."""
        if not self.profile.waits_for_data and (self.sample.cores or not self.profile.workers):
            return self.sample.cores
        return cores_of(loaders or self.profile.children or [self.process.pid])

    def _uses_gpu(self, allocators: tuple[Allocator, ...] | None) -> bool:
        """A job on the CPU opens the driver too, as soon as torch asks how many GPUs there are."""
        if self.process.gpu_maker is None:
            return False
        on_streams = (group for group in self.sample.groups if backend(group.backend).on_stream)
        return allocators != () or any(group.issued for group in on_streams)

    def take_profile(self, at_once: bool) -> None:
        self.profile.trainer_tid = self.stacks.trainer_tid or self.process.pid
        profile, reader = self.profile.take(at_once), self.profile.reader
        if reader:
            self.update(profile=profile, progress=reader.progress, ran_model_at=reader.ran_model_at)
        else:
            self.update(profile=profile, progress=None)

    def _traced_since(self, is_traced: bool) -> float | None:
        """No earlier than it was last seen to be free, nor than its tracer's start."""
        if not is_traced:
            self._free_at = time.time()
            return None
        tracer = procfs.tracer(self.process.pid)
        return self.sample.traced_since or max(self._free_at, tracer.started_at if tracer else 0.0)

    def _follow_threads(self) -> None:
        stack = self.stacks.own.stack
        if stack is None:
            return
        tids = [thread.tid for thread in stack.threads if thread.tid]
        if len(tids) < len(stack.threads) and not self.sample.uses_cuda:
            # Before Python 3.11 py-spy gives no thread ids. gloo names its threads; NCCL does not.
            stats = {t: procfs.stat(stack.pid, t) for t in procfs.thread_ids(stack.pid)}
            tids = [tid for tid, stat in stats.items() if stat and stat.name == self.process.name]
        self._meter.follow(tids)

    def mark_exited(self, exit: Exit) -> None:
        """Its last collective, stack and memory stay, as evidence."""
        if reader := self.profile.reader:
            # The profiler looks many times a second, and so has seen more of the rank's end.
            profile = self.profile.take(at_once=True)
            self.update(profile=profile, progress=reader.progress, backward_passes=reader.passes)
            exit = replace(exit, site=reader.exit_site)
        self.update(process_state="exited", exit=exit, cpu_percent=None, effort=None)

    def mark_oom_killed(self, was: bool | None) -> None:
        exit = self.sample.exit
        if exit and exit.code in (-signal.SIGKILL, None) and exit.oom_killed is None:
            self.update(exit=replace(exit, oom_killed=was))

    def read_last_words(self) -> None:
        exit = self.sample.exit
        if exit and exit.exception is None and exit.code != 0:
            # Most watches see no death, and the parsers of tracebacks take long to load.
            from gputop_dist.sources.local.last_words import with_last_words
            from gputop_dist.sources.logs.endings import Author

            own, secrets = self.stacks.own, self.process.secrets
            idents = [thread.ident for thread in own.stack.threads] if own.stack else []
            index, error_file = own.spawned or (None, None)
            author = Author(self.sample.rank, index, frozenset(filter(None, idents)))
            told = with_last_words(exit, self._logs, error_file, author, secrets)
            if told is not exit:
                self.update(exit=told)

    def close(self) -> None:
        self._logs.close()
