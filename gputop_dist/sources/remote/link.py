"""One ssh, srun or kubectl process, read and written without ever blocking."""

import contextlib
import os
import selectors
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

_LONGEST_LINE = 96 << 20
# What srun and kubectl add to a command's own last words.
_OF_THE_STATUS = "srun: error", "command terminated with"


class Link(Protocol):
    @property
    def is_open(self) -> bool: ...

    def send(self, data: bytes) -> None: ...

    def receive(self) -> list[bytes]: ...

    def hang_up(self) -> None:
        """Have the reader at the other end exit."""

    def close(self, seconds: float) -> tuple[int, str]:
        """Its exit status, and the last thing that it complained of."""


class ProcessLink:
    def __init__(
        self, command: Sequence[str], selector: selectors.BaseSelector, on_data: Callable[[], None]
    ) -> None:
        # In a session of its own it can neither take the terminal nor get the user's Ctrl-C.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._streams = self._process.stdin, self._process.stdout, self._process.stderr
        self._input, self._output, self._errors = (stream.fileno() for stream in self._streams)
        self._selector = selector
        self._unread = bytearray()
        self._unsent: deque[memoryview] = deque()
        self._complaint = b""
        self._open = {self._output, self._errors}
        for fd in (self._input, *self._open):
            os.set_blocking(fd, False)
        for fd in self._open:
            selector.register(fd, selectors.EVENT_READ, on_data)

    @property
    def is_open(self) -> bool:
        return self._output in self._open and len(self._unread) < _LONGEST_LINE

    def send(self, data: bytes) -> None:
        if self._streams[0].closed:
            return
        self._unsent.append(memoryview(data))
        if len(self._unsent) == 1:
            self._selector.register(self._input, selectors.EVENT_WRITE, self._write)
            self._write()

    def _write(self) -> None:
        if not self._unsent:
            return
        # A pipe that is broken shows at the other end too, as the link's closing.
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][os.write(self._input, self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            return
        except OSError:
            self._unsent.clear()
        self._selector.unregister(self._input)

    def receive(self) -> list[bytes]:
        self._complaint = (self._complaint + self._read(self._errors))[-2048:]
        chunk = self._read(self._output)
        self._unread += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [bytes(line).rstrip(b"\r") for line in lines]

    def _read(self, fd: int) -> bytes:
        if fd not in self._open:
            return b""
        try:
            chunk = os.read(fd, 1 << 20)
        except BlockingIOError:
            return b""
        if not chunk:
            self._open.remove(fd)
            self._selector.unregister(fd)
        return chunk

    def hang_up(self) -> None:
        if self._unsent:
            self._unsent.clear()
            self._selector.unregister(self._input)
        with contextlib.suppress(OSError):
            self._streams[0].close()

    def close(self, seconds: float) -> tuple[int, str]:
        self.hang_up()
        for end in (self._process.terminate, self._process.kill, None):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
                break
            if end:
                end()
                seconds = 0.1
        self._complaint += self._read(self._errors)
        for fd in self._open:
            self._selector.unregister(fd)
        self._open = set()
        for stream in self._streams[1:]:
            stream.close()
        lines = self._complaint.decode(errors="replace").strip().splitlines()
        own = [line for line in lines if not line.startswith(_OF_THE_STATUS)] or lines
        return self._process.returncode or 0, own[-1].strip()[:400] if own else ""
