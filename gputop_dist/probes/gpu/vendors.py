"""Chooses the reader of this host's GPUs."""

import contextlib
from typing import get_args

from gputop_dist.probes.gpu.interface import GpuMaker, GpuReader
from gputop_dist.probes.gpu.nvml import Nvml


def open_gpus(interval: float, maker: GpuMaker = "nvidia") -> GpuReader:
    """NVML is slow to start, so it is opened before the job shows whose GPUs it uses."""
    if maker == "amd":
        from gputop_dist.probes.gpu.amd import AmdSysfs

        return AmdSysfs(interval)
    return Nvml(interval)


def gpus_of_this_host(closing: contextlib.ExitStack, interval: float, patience: float) -> GpuReader:
    """Return the first reader that finds a GPU, or else NVML's, which says why it finds none."""
    readers = []
    for maker in get_args(GpuMaker):
        readers.append(reader := open_gpus(interval, maker))
        closing.callback(reader.close)
        reader.wait_for_figures(patience)
        if reader.read()[0]:
            return reader
    return readers[0]
