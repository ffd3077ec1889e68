"""One node of a job: connects, sets its clock against ours, samples, and retries when it fails."""

import selectors
import time
from collections import deque
from collections.abc import Sequence

import msgspec

from gputop_dist.errors import raise_if_ours
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.wording import duration
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.link import Link
from gputop_dist.sources.wire.decoder import BadMessage, Decoder
from gputop_dist.sources.wire.tables import Pool

_FIRST_PINGS = 4
_SLOW_SECONDS = 5.0
_GONE_SECONDS = 40.0
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 30.0
_DRIFT_SECONDS = 0.005
_SAMPLES_A_STREAM = 3600
_NOT_FOUND = 127
_INSTALL = "install gputop-dist there, or say where it is with --remote-command"
_CHECK = "check that you can log in to it without a prompt"


class Node:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        list_jobs: protocol.ListJobs,
        selector: selectors.BaseSelector,
        pool: Pool,
    ) -> None:
        self.name = name
        self._command = command
        self._list_jobs = list_jobs
        self._selector = selector
        self._pool = pool
        self._link: Link | None = None
        self._retry_at, self._retry_pause = 0.0, _FIRST_RETRY
        self._asked_at: float | None = None
        self._pings: deque[tuple[float, float]] = deque(maxlen=32)
        """Round trips, each with the offset from its clock to ours that it gave."""
        self._offset = 0.0
        self._decoder: Decoder | None = None
        self._samples = 0
        self._failure: tuple[str, str] | None = None
        self.candidates: list[protocol.Candidate] | None = None
        self.pid: int | None = None
        self.is_attached = False
        self.snapshot: Snapshot | None = None
        self.clock_error = 0.0

    @property
    def is_awaited(self) -> bool:
        return self._asked_at is not None

    @property
    def is_connecting(self) -> bool:
        return self._link is not None and self.candidates is None

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @property
    def is_slow(self) -> bool:
        return self._asked_at is not None and time.monotonic() - self._asked_at > _SLOW_SECONDS

    @property
    def trouble(self) -> tuple[str, str] | None:
        """What is wrong, to follow its name, and the remedy."""
        if self._failure is None and self._asked_at is not None and self.is_slow:
            silence = duration(time.monotonic() - self._asked_at)
            return f"has not answered for {silence}", "check the node and its network"
        if self._failure is None and self.snapshot is None:
            return "has not answered yet", "wait a moment"
        return self._failure

    def connect_if_due(self) -> None:
        now = time.monotonic()
        if self._asked_at is not None and now - self._asked_at > _GONE_SECONDS:
            self.fail("does not answer", "check the node and its network")
        if self._link is not None or now < self._retry_at:
            return
        self._pings.clear()
        self.candidates, self.is_attached, self._decoder = None, False, None
        try:
            self._link = Link(self._command, self._selector, self._on_data)
            self._asked_at = now
        except OSError as error:
            raise_if_ours(error)
            self.fail(f"cannot be reached: {self._command[0]}: {error.strerror}", "install it here")

    def attach(self, pid: int, interval: float) -> None:
        self.pid, self.is_attached = pid, True
        if self._link:
            self._link.send(protocol.line_of(protocol.Attach(pid, interval)))

    def ask(self, request: protocol.Sample) -> None:
        round_trip, offset = min(self._pings)
        # Shifting the times of ranks that stand still would look like movement.
        moving = self.snapshot is None or all(rank.looks < 2 for rank in self.snapshot.ranks)
        drifted = abs(offset - self._offset) > max(_DRIFT_SECONDS, round_trip)
        if self._decoder is None or (moving and (drifted or self._samples > _SAMPLES_A_STREAM)):
            self._offset, self._samples = offset, 0
            request = msgspec.structs.replace(request, afresh=True)
        self.clock_error = round_trip / 2 + abs(offset - self._offset)
        self._send(protocol.Ping(time.time()), request)

    def fail(self, problem: str, remedy: str) -> None:
        if self._link:
            self._link.close(0)
        self._link, self._asked_at, self.is_attached = None, None, False
        self.candidates = None
        self._failure = problem, remedy
        self._retry_at = time.monotonic() + self._retry_pause
        self._retry_pause = min(2 * self._retry_pause, _LONGEST_RETRY)

    def hang_up(self) -> None:
        if self._link:
            self._link.hang_up()

    def close(self, seconds: float) -> None:
        if self._link:
            self._link.close(seconds)
        self._link = None

    def _send(self, *requests: protocol.Request) -> None:
        if self._link:
            self._link.send(b"".join(map(protocol.line_of, requests)))
            self._asked_at = time.monotonic()

    def _on_data(self) -> None:
        link = self._link
        if link is None:
            return
        try:
            for line in link.receive():
                if self._link is link:
                    self._take(line)
        except (msgspec.DecodeError, BadMessage, UnicodeDecodeError) as error:
            self.fail(f"sent something unreadable ({error})", "use the same release on every node")
        if self._link is link and not link.is_open:
            self._link = None
            status, complaint = link.close(0.2)
            said = f" ({complaint})" if complaint else ""
            if status == _NOT_FOUND:
                self.fail(f"has no gputop-dist{said}", _INSTALL)
            else:
                self.fail(f"{'was lost' if self.snapshot else 'cannot be reached'}{said}", _CHECK)

    def _take(self, line: bytes) -> None:
        if line.startswith(protocol.GREETING):
            version = line.removeprefix(protocol.GREETING).decode(errors="replace")[:20]
            if version == str(protocol.VERSION):
                self._send(protocol.Ping(time.time()))
            else:
                problem = f"speaks protocol {version}, and this release speaks {protocol.VERSION}"
                self.fail(problem, "install the same release of gputop-dist on every node")
            return
        reply = protocol.reply_in(line)
        if isinstance(reply, protocol.Pong):
            now = time.time()
            self._pings.append((now - reply.sent_at, (now + reply.sent_at) / 2 - reply.clock))
            if not self.is_attached:
                more = len(self._pings) < _FIRST_PINGS
                self._send(protocol.Ping(now) if more else self._list_jobs)
        elif isinstance(reply, protocol.Jobs) and self._pings:
            self.candidates, self._asked_at = reply.found, None
        elif isinstance(reply, protocol.Refusal):
            self.fail(f"says that {reply.problem}", reply.remedy)
        elif isinstance(reply, protocol.Changes):
            if reply.afresh or self._decoder is None:
                self._decoder = Decoder(self._pool, self._offset, self.name)
            self.snapshot = self._decoder.decode(reply.data)
            self._samples += 1
            self._asked_at, self._failure, self._retry_pause = None, None, _FIRST_RETRY
