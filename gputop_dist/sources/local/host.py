"""Samples this host: memory, /dev/shm, GPUs, network ports and the kernel's log."""

import math
import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gputop_dist.model.hardware import Gpu, GpuUse, Host, OomKill, Trap
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.gpu import traps
from gputop_dist.probes.gpu.interface import GpuReader, Reading
from gputop_dist.probes.gpu.owners import gpus_of
from gputop_dist.probes.gpu.strangers import with_strangers
from gputop_dist.probes.gpu.vendors import open_gpus
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.host_memory import HostMemory, MemoryUse, shared_memory
from gputop_dist.probes.linux.kernel_log import KernelLog
from gputop_dist.probes.process import Process
from gputop_dist.sources.local.ports import PortWatch
from gputop_dist.sources.local.rank import RankProbe


class HostProbe:
    def __init__(self, job_started_at: float, gpus: GpuReader) -> None:
        self.name = os.uname().nodename
        self.gpus = gpus
        self._gpus_gap: Unavailable | None = None
        self._boot_id = procfs.boot_id()
        self.log = KernelLog(job_started_at)
        self._member: Process | None = None
        self._memory: HostMemory | None = None
        self.room = math.inf
        self._readings: list[Reading] = []
        self._shm: tuple[int, int] | None = None
        self._traps: tuple[object, tuple[Trap, ...]] = None, ()
        self._ports = PortWatch()

    def follow(self, probes: Sequence[RankProbe], deadline: float) -> None:
        """Read the ports that these ranks use, and turn to the maker of their GPUs."""
        makers = {probe.process.gpu_maker for probe in probes}
        if self.gpus.maker not in makers and (maker := next(filter(None, makers), None)):
            self.gpus.close()
            self.gpus = open_gpus(self.gpus.interval, maker)
        self._ports.look({probe.process: probe.member.rank for probe in probes}, deadline)

    def refresh_gpus(self) -> None:
        self._readings, self._gpus_gap = self.gpus.read()
        if self._readings:
            self.log.refresh()

    def gaps(self, probes: Sequence[RankProbe], has_other_hosts: bool) -> list[Unavailable]:
        """A job on the CPU misses no figures of GPUs, and one on a single host none of ports."""
        makers = {probe.process.gpu_maker for probe in probes if probe.sample.uses_cuda}
        found = [gap] if has_other_hosts and (gap := self._ports.gap) else []
        if self._gpus_gap and (self.gpus.maker in makers or any(p.sample.gpus for p in probes)):
            found.append(self._gpus_gap)
        live = (probe.process for probe in probes if not probe.sample.exit)
        return [*found, *dict.fromkeys(filter(None, (p.allocator_problem for p in live)))]

    def with_gpus(self, probe: RankProbe, local_rank: int) -> RankSample:
        sample = probe.sample
        if sample.local_rank is None:
            sample = replace(sample, local_rank=local_rank)
        is_ours = probe.gpu_signs.uses_cuda and probe.process.gpu_maker == self.gpus.maker
        signs = probe.gpu_signs._replace(uses_cuda=is_ours, local_rank=sample.local_rank)
        if not (self._readings or signs.allocators) or sample.exit:
            return sample
        uses, allocators = gpus_of(self._readings, probe.process.pid, signs)
        probe.update(gpus=uses, allocators=allocators)
        uses_cuda = sample.uses_cuda or bool(uses)
        return replace(sample, gpus=uses, allocators=allocators, uses_cuda=uses_cuda)

    def read_memory(self, member: Process) -> MemoryUse | None:
        """`member` is a process of the job, whose cgroup and /dev/shm are the ones that count."""
        if member is not self._member and member.is_alive():
            self._member, self._memory = member, HostMemory(member.pid)
        memory = self._memory.read() if self._memory else None
        self.room = memory.limit - memory.used if memory else math.inf
        return memory

    def sample(
        self, member: Process, ranks: Sequence[RankSample], oom_kills: tuple[OomKill, ...]
    ) -> Host:
        memory = self.read_memory(member)
        # What a dead job's /dev/shm last held may be why it died.
        shm = self._shm = shared_memory(member.pid) or self._shm
        used = {use.index for rank in ranks for use in rank.gpus}
        # A host can have 56 MIG instances, so those of other jobs are left out.
        shown = (r for r in self._readings if not r.gpu.is_instance or r.gpu.index in used)
        gpus = tuple(self._gpu_of(reading, ranks) for reading in shown)
        return Host(
            name=self.name,
            seen_at=time.time(),
            boot_id=self._boot_id,
            memory_used=memory.used if memory else None,
            memory_limit=memory.limit if memory else None,
            memory_scope=memory.scope if memory else "host",
            shm_used=shm[0] if shm else None,
            shm_limit=shm[1] if shm else None,
            gpus=gpus,
            gpus_seen_at=self.gpus.read_at,
            traps=self._traps_for(member, gpus, used, shm),
            oom_kills=oom_kills,
            link=traps.link_between(used, self.gpus.topology),
            ports=self._ports.ports,
        )

    def _gpu_of(self, reading: Reading, ranks: Sequence[RankSample]) -> Gpu:
        here = GpuUse(reading.gpu.index, None, inferred=True)
        unlisted = sum(here in rank.gpus for rank in ranks)
        gpu = with_strangers(reading, {rank.pid for rank in ranks if rank.pid}, unlisted)
        address, action = gpu.bus_id.partition(".")[0], gpu.recovery_action
        return replace(
            gpu,
            xids=tuple(sorted({*gpu.xids, *self.log.xids.get(address, ())})),
            # A GPU that needs a reset often answers no call, and only the log tells.
            recovery_action=self.log.recovery_actions.get(address) if action is None else action,
        )

    def _traps_for(
        self,
        member: Process,
        gpus: Sequence[Gpu],
        used: set[int],
        shm: tuple[int, int] | None,
    ) -> tuple[Trap, ...]:
        key = used, self.gpus.topology is not None
        if key != self._traps[0]:
            own = [gpu for gpu in gpus if gpu.index in used]
            checks = traps.gpu_checks(own, self.gpus)
            p2p_disabled = member.environment.get("NCCL_P2P_DISABLE") == "1"
            self._traps = key, traps.as_traps([*checks, traps.shm_check(shm)], p2p_disabled)
        return self._traps[1]

    def close(self) -> None:
        self.gpus.close()
        self.log.close()
