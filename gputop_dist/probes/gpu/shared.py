"""One reader of the GPUs for the watches of several jobs."""

import threading

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.gpu.interface import GpuReader, Reading, Topology


class SharedGpus:
    """Any thread may read this. Closing it leaves the reader open for the others."""

    def __init__(self, reader: GpuReader) -> None:
        self._reader, self._reading = reader, threading.Lock()
        self.maker, self.name, self.interval = reader.maker, reader.name, reader.interval
        self.topology: Topology | None = None
        self.read_at: float | None = None

    def read(self) -> tuple[list[Reading], Unavailable | None]:
        with self._reading:
            found = self._reader.read()
            self.topology, self.read_at = self._reader.topology, self._reader.read_at
            return found

    def wait_for_figures(self, seconds: float) -> None:
        self._reader.wait_for_figures(seconds)

    def wait_for_topology(self, seconds: float) -> None:
        self._reader.wait_for_topology(seconds)

    def close(self) -> None:
        pass
