"""The processes of a job: who each is, and the reader of its torch state."""

import os
import time
from collections.abc import Iterable
from functools import cache, partial

from gputop_dist.errors import if_readable
from gputop_dist.model.hardware import Allocator
from gputop_dist.model.secrets.masking import Secrets
from gputop_dist.model.settings import Settings
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.collectives import CollectiveReader, Collectives, Naming
from gputop_dist.probes.cpython.source_lines import SourceLines
from gputop_dist.probes.gpu.interface import GpuMaker
from gputop_dist.probes.linux import launchers, procfs
from gputop_dist.probes.memory.environ import LiveEnvironment
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory
from gputop_dist.probes.torch.allocator import AllocatorReader
from gputop_dist.probes.torch.autograd import backward_passes
from gputop_dist.probes.torch.image import Symbols, TorchImage, local_symbol, read_image
from gputop_dist.probes.torch.reader import C10dReader
from gputop_dist.probes.torch.settings import steering_variables, versions_of

LOADER_WORKER = "pt_data_worker"
"""The name that a DataLoader gives its workers (pytorch PR 128448). Old releases give none."""


class Process:
    """Its start time tells it from a later process with the same pid."""

    def __init__(self, pid: int, stat: procfs.Stat) -> None:
        self.pid = pid
        self.name = stat.name
        self.start_ticks = stat.start_ticks
        self.started_at = stat.started_at
        self.command: list[str] = []
        self.environment: dict[str, str] = {}
        self.claim: launchers.Claim | None = None
        self.launcher: str | None = None
        self.is_python = False
        self.denied = False
        """Not even its environment and libraries can be read."""
        self.memory_denied = False
        self.image: TorchImage | None = None
        self.store: str | None = None
        """Where its process group met, once `read_place` has seen one."""
        self.memory = ProcessMemory(pid)
        self.secrets = Secrets()
        self.source_lines = SourceLines(self.memory, self.started_at, self.secrets)
        self._reader: CollectiveReader | None = None
        self._symbols: Symbols | None = None
        self._allocator: AllocatorReader | None = None
        self._versions: tuple[GpuMaker | None, Settings] | None = None
        self._live_environment: LiveEnvironment | None = None
        self.last_variables: dict[str, str] | None = None
        self._steering: Settings = ()
        self._look_for_torch_at = 0.0
        self.image_read_at = 0.0
        self.identify()

    @classmethod
    def open(cls, pid: int) -> "Process | None":
        stat = procfs.stat(pid)
        return cls(pid, stat) if stat and stat.state != "Z" else None

    def stat(self) -> procfs.Stat | None:
        stat = procfs.stat(self.pid)
        return stat if stat and stat.start_ticks == self.start_ticks else None

    @property
    def is_unreadable(self) -> bool:
        return self.denied or self.memory_denied

    def is_alive(self) -> bool:
        stat = self.stat()
        return stat is not None and stat.state != "Z"

    def is_stopped(self) -> bool:
        """By a signal, or by a tracer."""
        stat = self.stat()
        return stat is not None and stat.state in "Tt"

    @property
    def is_loader_worker(self) -> bool:
        return self.name == LOADER_WORKER

    @property
    def is_raylet(self) -> bool:
        return self.name == launchers.RAYLET

    @property
    def is_ray_worker(self) -> bool:
        return self.name.startswith(launchers.RAY_WORKER)

    def identify(self) -> None:
        """Read what an exec can change. Once torch is loaded, that is taken as settled."""
        stat = self.stat()
        if stat is None:
            return
        self.name = stat.name
        if self.image is None:
            with if_readable():
                self._read_identity()
        self.launcher = launchers.launcher_of(self.name, self.command)

    def _read_identity(self) -> None:
        names = [self.name]
        try:
            self.command = procfs.command(self.pid)
            names += self.command[:1]
            names.append(os.readlink(f"/proc/{self.pid}/exe"))
            variables = procfs.environment(self.pid)
        except PermissionError:
            self.denied, variables = True, {}
        self.is_python = any(map(launchers.is_python_name, names))
        self._take_variables(variables)
        if self.is_python:
            self.secrets.learn_environment(variables)
            self.secrets.learn_command(self.command)

    def _take_variables(self, variables: dict[str, str]) -> None:
        wanted = launchers.INTERPRETED_VARIABLES & variables.keys()
        # setproctitle wipes the environment, so what was seen before is kept.
        self.environment = {name: variables[name] for name in wanted} or self.environment
        self.claim = launchers.claim_of(self.environment)

    def read_place(self) -> None:
        """For a process that is told its place in a job only after it has started."""
        reader = self._reader or self._open_reader()
        if reader is None:
            return
        self._take_variables(self.live_variables())
        self.store = self.store or reader.store_address()

    def live_variables(self) -> dict[str, str]:
        """Its environment with what the script has set, or nothing if that cannot be read."""
        if self.image is None or self.is_unreadable:
            return {}
        self._live_environment = self._live_environment or LiveEnvironment(self.memory)
        variables = self._live_environment.read()
        if variables is not None and variables is not self.last_variables:
            self.secrets.learn_environment(variables)
            self._steering = steering_variables(variables, self.secrets)
            self.last_variables = variables
        return variables or {}

    @property
    def rendezvous(self) -> str | None:
        address, port = map(self.environment.get, ("MASTER_ADDR", "MASTER_PORT"))
        return self.store or (f"{address}:{port}" if address and port else None)

    @property
    def gpu_maker(self) -> GpuMaker | None:
        return self.image.gpu_maker if self.image else None

    def has_torch(self) -> bool:
        if self.image is None and self.is_python and not self.denied:
            self.refresh_image()
        return self.image is not None

    def refresh_image(self) -> None:
        """Libraries come early in a process's life, so an old one is looked at rarely."""
        now = time.time()
        if now < self._look_for_torch_at:
            return
        with if_readable():
            image = read_image(self.memory)
            if (
                image
                and self.image
                and image._replace(gpu_maker=self.image.gpu_maker) != self.image
            ):
                self._reader = self._live_environment = None
            self.image, self.image_read_at = image or self.image, now
        self._look_for_torch_at = now + min(30.0, (now - self.started_at) / 10)

    def collectives(self, naming: Naming | None = None) -> Collectives | None:
        """Read its groups, and with `naming` its recent calls too.

        Returns None if there is nothing to read, no permission, or the read was torn.
        """
        reader = self._reader or self._open_reader()
        if reader is None:
            return None
        try:
            return reader.read(naming) if naming else reader.read_groups()
        except BadRead:
            self.memory_denied = self.memory.is_denied()
            self._reader = None if self.memory_denied else reader
            return None

    def backward_passes(self) -> int | None:
        symbols = self._symbols if self._reader else None
        return backward_passes(self.memory, symbols) if symbols else None

    def allocators(self) -> tuple[Allocator, ...] | None:
        """By CUDA's own numbers for the devices, the busiest first. None if they are unknown."""
        image = self.image if self._reader and self.gpu_maker == "nvidia" else None
        if self._allocator is None and image and "allocator" in image.libraries:
            self._allocator = AllocatorReader(self.memory, image)
        found = self._allocator.read() if self._allocator else None
        return None if self.allocator_problem else found

    @property
    def allocator_problem(self) -> Unavailable | None:
        return self._allocator.problem if self._allocator else None

    def settings(self) -> Settings:
        """The driver is loaded late, so the versions are read again once CUDA is in use."""
        if self.image is None or not self.live_variables():
            return ()
        if self._versions is None or self._versions[0] != self.gpu_maker:
            self._versions = self.gpu_maker, versions_of(self.memory, self.image)
        return (*self._versions[1], *self._steering)

    def _open_reader(self) -> CollectiveReader | None:
        """Choose where its collectives are read from."""
        if not self.has_torch():
            return None
        self.memory_denied = self.memory.is_denied()
        if self.memory_denied or not ARCHITECTURE.fits_torch_layouts:
            return None
        if self.image and not self.image.libraries:  # It has let us in since the last look.
            self._look_for_torch_at = 0.0
            self.refresh_image()
        if (image := self.image) is None or not image.libraries:
            return None
        self.live_variables()  # Its secrets have to be known before any of its text is read.
        self._symbols = cache(partial(local_symbol, self.pid, image))
        self._reader = C10dReader(self.memory, image, self._symbols, self.source_lines.annotate)
        return self._reader


class Processes:
    """The process table, with a handle on each process that was asked about."""

    def __init__(self) -> None:
        self.table = procfs.ProcessTable()
        self._handles: dict[int, Process] = {}

    def get(self, pid: int | None) -> Process | None:
        if pid is not None and pid not in self._handles and (process := Process.open(pid)):
            self._handles[pid] = process
        return self._handles.get(pid or 0)

    def child(self, pid: int) -> Process:
        """One of our own, which stays in the table even if it has ended already."""
        stat = procfs.stat(pid)
        assert stat is not None
        return self._handles.setdefault(pid, Process(pid, stat))

    def all(self, pids: Iterable[int]) -> list[Process]:
        return [process for pid in pids if (process := self.get(pid))]

    def refresh(self) -> None:
        self.table.refresh()
        alive = set(self.table.pids())
        for pid in self._handles.keys() - alive:
            del self._handles[pid]
