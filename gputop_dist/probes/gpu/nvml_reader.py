"""One child process that calls NVML, and what it has said so far."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Collection

import msgspec
from msgspec import Struct

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.model.wording import ending
from gputop_dist.probes.gpu.interface import Reading, Topology
from gputop_dist.probes.linux.helpers import ARCHIVE, Helper

_DEADLINE = 5.0
_FIRST_DEADLINE = 30.0
_SCRIPT = os.path.join(os.path.dirname(__file__), "nvml_child.py")
_CHILD = ("-I", "-S", ARCHIVE) if ARCHIVE else (_SCRIPT,)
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


class Round(Struct, tag="round"):
    pass


class Failure(Struct, tag="failure"):
    code: int
    text: str


Message = Next | Reading | Round | Topology | Failure


class NvmlReader:
    def __init__(
        self, interval: float, indices: Collection[int], only: bool, on_news: Callable[[], None]
    ) -> None:
        """It reads only the GPUs at `indices`, or else all but them."""
        self._interval, self._on_news = interval, on_news
        self.readings: dict[int, Reading] = {}
        self.topology: Topology | None = None
        self.failure: Unavailable | None = None
        self.has_read = False
        """It has been round all of its GPUs."""
        self.was_killed = False
        self.asking: int | None = None
        self.heard_at = time.monotonic()
        self._due_at = self.heard_at + _FIRST_DEADLINE
        self._helper: Helper | None = None
        choice = ["only" if only else "without", *map(str, indices)]
        try:
            self._helper = Helper([sys.executable, *_CHILD, str(interval), *choice])
        except OSError as error:
            reason = f"the NVML reader could not be started: {error.strerror}"
            self.failure = Unavailable("nvml", reason, "check `ulimit -a`")
            return
        listen = threading.Thread(target=self._listen, args=(self._helper,), name="nvml")
        listen.daemon = True
        listen.start()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._due_at

    @property
    def is_alive(self) -> bool:
        """Inside the driver it can outlast SIGKILL."""
        return self._helper is not None and self._helper.process.returncode is None

    def _listen(self, helper: Helper) -> None:
        decoder = msgspec.json.Decoder(Message)
        for line in helper.process.stdout or ():
            with contextlib.suppress(msgspec.DecodeError):
                self._take(decoder.decode(line))
        status = helper.process.wait()
        self.was_killed, remedy = status < 0, "run `nvidia-smi` and `ulimit -a`"
        reason = f"the NVML reader {ending(status)}"
        self.failure = self.failure or Unavailable("nvml", reason, remedy)
        self._on_news()

    def _take(self, message: Message) -> None:
        self.heard_at = time.monotonic()
        self._due_at = self.heard_at + _DEADLINE
        if isinstance(message, Next):
            self.asking = message.index
        elif isinstance(message, Reading):
            self.readings = self.readings | {message.gpu.index: message}
        elif isinstance(message, Failure):
            other = f"NVML failed: {message.text}", "run `nvidia-smi`"
            self.failure = Unavailable("nvml", *_FAILURES.get(message.code, other))
        else:
            self.asking = None
            self._due_at += self._interval
            if isinstance(message, Topology):
                self.topology = message
            else:
                self.has_read = True
            self._on_news()

    def close(self) -> None:
        if self._helper:
            self._helper.close()
