"""GPU figures from NVML, through a child process that is given up on when it blocks."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from typing import IO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gputop_dist.model.hardware import Gpu
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.linux.helpers import Helper

_DEADLINE = 5.0
_FIRST_DEADLINE = 30.0
_CHILD = os.path.join(os.path.dirname(__file__), "nvml_child.py")
_SICK_REMEDY = "look for Xid errors in `dmesg`; the GPU may need a reset"
_FAILURES = {
    9: ("the NVIDIA driver is not loaded", "load it, and check that `nvidia-smi` works"),
    12: (
        "no NVIDIA driver library (libnvidia-ml.so.1) was found",
        "on a GPU host, install the driver; in a container, start it with `--gpus all`",
    ),
    18: ("the NVIDIA library and kernel driver differ in version", "reboot after a driver update"),
}


class Next(Struct, tag="next"):
    index: int | None


class Reading(Struct, tag="reading"):
    gpu: Gpu
    processes: dict[int, int | None]
    """Memory by pid. In a container these may be the host's pids, or missing."""


class Round(Struct, tag="round"):
    pass


class Links(Struct):
    nvlinks_up: int
    pcie_width: int | None
    pcie_max_width: int | None


class Topology(Struct, tag="topology"):
    links: dict[int, Links]
    p2p: list[tuple[int, int, int | None]]


class Failure(Struct, tag="failure"):
    code: int
    text: str


class Nvml:
    def __init__(self, interval: float) -> None:
        self._interval = max(0.5, interval)
        self._readings: dict[int, Reading] = {}
        self._silent: set[int] = set()
        self._failure: Unavailable | None = None
        self.topology: Topology | None = None
        self.read_at: float | None = None
        self.answered = threading.Event()
        """Set at the first figures, or when it is clear that none will come."""
        self.surveyed = threading.Event()
        """Likewise for the topology."""
        self._start()

    def _start(self) -> None:
        self._asking: int | None = None
        self._heard_at = time.monotonic()
        self._due_at = self._heard_at + _FIRST_DEADLINE
        command = [sys.executable, _CHILD, str(self._interval), *map(str, self._silent)]
        self._helper: Helper | None = None
        try:
            self._helper = Helper(command)
        except OSError as error:
            reason = f"the NVML reader could not be started: {error.strerror}"
            self._end(Unavailable("nvml", reason, "check `ulimit -a`"))
            return
        child = self._helper.process
        threading.Thread(target=self._listen, args=(child,), name="nvml", daemon=True).start()

    def _listen(self, child: "subprocess.Popen[bytes]") -> None:
        decoder = msgspec.json.Decoder(Next | Reading | Round | Topology | Failure)
        output: IO[bytes] | None = child.stdout
        for line in output or ():
            with contextlib.suppress(msgspec.DecodeError):
                self._take(decoder.decode(line))
        crash = Unavailable("nvml", "the NVML reader crashed", "run `nvidia-smi` and `ulimit -a`")
        self._end(crash if child.wait() != -9 else None)

    def _end(self, failure: Unavailable | None) -> None:
        self._failure = self._failure or failure
        self.answered.set()
        self.surveyed.set()

    def _take(self, message: Next | Reading | Round | Topology | Failure) -> None:
        self._heard_at = time.monotonic()
        self._due_at = self._heard_at + _DEADLINE
        if isinstance(message, Next):
            self._asking = message.index
        elif isinstance(message, Reading):
            self._readings = self._readings | {message.gpu.index: message}
        elif isinstance(message, Failure):
            known = _FAILURES.get(
                message.code, (f"NVML failed: {message.text}", "run `nvidia-smi`")
            )
            self._failure = Unavailable("nvml", *known)
        else:
            self._asking = None
            self._due_at += self._interval
            if isinstance(message, Topology):
                self.topology = message
                self.surveyed.set()
            else:
                self.read_at = time.time()
                self.answered.set()

    def read(self) -> tuple[list[Reading], Unavailable | None]:
        """The latest figures, at once."""
        if self._failure:
            return [], self._failure
        if time.monotonic() > self._due_at:
            self._give_up()
        readings = [self._readings[index] for index in sorted(self._readings)]
        if self._silent:
            reason = f"NVML calls on GPU {', '.join(map(str, sorted(self._silent)))} do not return"
            return readings, Unavailable("nvml", reason, _SICK_REMEDY)
        if self.read_at is None or time.monotonic() > self._due_at:
            reason = f"NVML has not answered for {time.monotonic() - self._heard_at:.0f} s"
            return readings, Unavailable("nvml", reason, f"if this lasts, {_SICK_REMEDY}")
        return readings, None

    def _give_up(self) -> None:
        """Go on without the GPU that blocks. The old child may be unkillable, so only once each."""
        index = self._asking
        if index is None or index in self._silent:
            return
        self._silent.add(index)
        known = self._readings[index].gpu if index in self._readings else Gpu(index, "")
        gpu = replace(Gpu(index, known.uuid, known.name, known.bus_id), lost=True)
        self._readings = self._readings | {index: Reading(gpu, {})}
        self.close()
        self._start()

    def close(self) -> None:
        if self._helper:
            self._helper.close()
