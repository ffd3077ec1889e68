"""Chooses the reader of this host's GPUs."""

from gputop_dist.probes.gpu.interface import GpuReader
from gputop_dist.probes.gpu.nvml import Nvml


def open_gpus(interval: float) -> GpuReader:
    return Nvml(interval)
