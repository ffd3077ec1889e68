"""One host of a job: connects, sets its clock against ours, samples, and retries when it fails."""

import selectors
import time
from collections import deque
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from gputop_dist.errors import raise_if_ours
from gputop_dist.model.secrets.masking import Secrets, masked
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.model.wording import duration
from gputop_dist.sources.damage import BadMessage
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.endings import ended
from gputop_dist.sources.remote.link import Link
from gputop_dist.sources.remote.sending import script
from gputop_dist.sources.remote.transport import Ending, Machine, Transport, Trouble
from gputop_dist.sources.sharing import Pool
from gputop_dist.sources.wire.decoder import Decoder

_FIRST_PINGS = 4
_SLOW_SECONDS = 5.0
_GONE_SECONDS = 40.0
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 30.0
_DRIFT_SECONDS = 0.005
_MOST_PIECES = 100_000
_INSTALL = "install gputop-dist there, or say where it is with --remote-command"
_SAME_RELEASE = "install the same release of gputop-dist on every node"
_NETWORK = "check the node and its network"


class Role(Enum):
    """In the job that is watched."""

    NONE = auto()
    ATTACHED = auto()
    AWAITING_A_PART = auto()
    """It runs no part of the job, and that is its trouble."""
    BETWEEN_JOBS = auto()
    """Its part has ended, and it may start another."""


class Shared(NamedTuple):
    """What all the nodes of a cluster have in common."""

    transport: Transport
    remote_command: str | None
    selector: selectors.BaseSelector
    pool: Pool

    @property
    def may_send(self) -> bool:
        return self.transport.sends_reader and not self.remote_command

    def script(self) -> str:
        arguments = self.transport.node_arguments()
        if self.remote_command:
            return f"{self.remote_command} {arguments}"
        return script.installed_or_sent(arguments, self.may_send)


class Node:
    def __init__(self, machine: Machine, shared: Shared) -> None:
        self.name, self.machine = machine.name, machine
        self._shared = shared
        self._link: Link | None = None
        self._pieces: list[bytes] = []
        self._has_greeted = False
        self._has_other_release = False
        self._lacks_py_spy: str | None = None
        """The architecture of a node that was sent its reader."""
        self._retry_at, self._retry_pause = 0.0, _FIRST_RETRY
        self._asked_at: float | None = None
        self._sent_at = 0.0
        self._pings: deque[tuple[float, float]] = deque(maxlen=32)
        """Round trips, each with the offset from its clock to ours that it gave."""
        self._decoder: Decoder | None = None
        self._offset = 0.0
        """From its clock to ours, as it was last told."""
        self._failure: Trouble | None = None
        self.candidates: list[protocol.Candidate] | None = None
        self.part: protocol.Candidate | None = None
        self.role = Role.NONE
        self.snapshot: Snapshot | None = None
        self.lost_at: float | None = None
        self.clock_error = 0.0

    @property
    def is_attached(self) -> bool:
        return self.role is Role.ATTACHED

    @property
    def is_awaited(self) -> bool:
        return self._asked_at is not None

    @property
    def is_connecting(self) -> bool:
        return self._link is not None and self.candidates is None

    @property
    def is_connected(self) -> bool:
        return self.candidates is not None

    @property
    def has_seen_the_end(self) -> bool:
        is_current = self.is_attached and not self.is_awaited and self._decoder is not None
        return is_current and self.snapshot is not None and self.snapshot.job.ended

    @property
    def is_untried(self) -> bool:
        return self._link is None and self._failure is None and self._can_be_entered

    @property
    def has_failed(self) -> bool:
        return self._failure is not None and self.role is not Role.AWAITING_A_PART

    @property
    def is_slow(self) -> bool:
        return self._asked_at is not None and time.monotonic() - self._asked_at > _SLOW_SECONDS

    @property
    def trouble(self) -> Trouble | None:
        if self.machine.ending or self.machine.obstacle:
            return self.machine.obstacle
        if self._failure is None and self._asked_at is not None and self.is_slow:
            silence = duration(time.monotonic() - self._asked_at)
            return Trouble(f"has not answered for {silence}", _NETWORK)
        if self._failure is None and self.snapshot is None:
            return Trouble("has not answered yet", "wait a moment")
        return self._failure

    @property
    def _can_be_entered(self) -> bool:
        return not (self.machine.ending or self.machine.obstacle)

    def connect_if_due(self) -> None:
        now, shared = time.monotonic(), self._shared
        if self._asked_at is not None and now - self._asked_at > _GONE_SECONDS:
            self.fail("does not answer", _NETWORK)
        if self._link is not None or now < self._retry_at or not self._can_be_entered:
            return
        self._pings.clear()
        self._pieces, self._lacks_py_spy, self._has_greeted = [], None, False
        text = script.SENT if self._has_other_release else shared.script()
        try:
            self._link = shared.transport.open(self.name, text, shared.selector, self._on_data)
            self._asked_at = now
        except OSError as error:
            raise_if_ours(error)
            self.fail(f"cannot be reached: {error.filename}: {error.strerror}", "install it here")

    def attach(self, part: protocol.Candidate, interval: float) -> None:
        if self.role is Role.AWAITING_A_PART:
            self._failure = None
        self.part, self.role = part, Role.ATTACHED
        self._decoder = None
        if self._link:
            self._link.send(protocol.line_of(protocol.Attach(part.pid, interval)))

    def detach(self) -> None:
        self.role, self.candidates = Role.BETWEEN_JOBS, []

    def stand_by(self, trouble: Trouble, seconds: float) -> None:
        """Its part of the job may start yet, so it is asked again after `seconds`."""
        if self.role is Role.BETWEEN_JOBS:
            self._failure = None
        else:
            self.role, self._failure = Role.AWAITING_A_PART, trouble
        self.candidates = []
        if time.time() - self._sent_at > seconds:
            self._list_jobs()

    def ask(self, request: protocol.Sample) -> None:
        round_trip, offset = min(self._pings)
        drifted = abs(offset - self._offset) > max(_DRIFT_SECONDS, round_trip)
        # Shifting the times of ranks that stand still would look like movement.
        ranks = self.snapshot.ranks if self.snapshot else ()
        if self._decoder is None or (drifted and all(rank.looks < 2 for rank in ranks)):
            self._offset = offset
            request = msgspec.structs.replace(request, afresh=True, offset=offset, host=self.name)
        self.clock_error = round_trip / 2 + abs(offset - self._offset)
        self._send_py_spy_for(request)
        self._send(protocol.Ping(), request)

    def fail(self, problem: str, remedy: str) -> None:
        self.close(0)
        self._failure = Trouble(problem, remedy)
        if self.role is Role.AWAITING_A_PART:
            self.role = Role.NONE
        self._retry_at = time.monotonic() + self._retry_pause
        self._retry_pause = min(2 * self._retry_pause, _LONGEST_RETRY)
        self._shared.transport.note_loss()

    def end(self, ending: Ending) -> None:
        """Its scheduler says that its processes are gone."""
        self.close(0)
        secrets, when = Secrets(self.part.secrets if self.part else ()), self.lost_at or time.time()
        self.snapshot = self.snapshot and ended(self.snapshot, ending, when, secrets)

    def hang_up(self) -> None:
        if self._link:
            self._link.hang_up()

    def close(self, seconds: float) -> None:
        if self._link:
            self._link.close(seconds)
        self._link, self._asked_at, self.candidates = None, None, None
        if self.is_attached:
            self.role = Role.NONE
        self.lost_at = self.lost_at or time.time()

    def _list_jobs(self) -> None:
        self._send(protocol.ListJobs(self._shared.transport.job_variables()))

    def _send_py_spy_for(self, request: protocol.Sample) -> None:
        """It is ten times the reader's size, and most jobs never need it."""
        gaps = self.snapshot.unavailable if self.snapshot else ()
        is_needed = request.stacks == "native" or any(gap.source == "stacks" for gap in gaps)
        if is_needed and self._lacks_py_spy:
            from gputop_dist.sources.remote.sending.parcel import py_spy_for

            if packed := py_spy_for(self._lacks_py_spy):
                self._send(protocol.PySpy(packed))
            self._lacks_py_spy = None

    def _send(self, *requests: protocol.Request) -> None:
        if self._link:
            self._asked_at, self._sent_at = time.monotonic(), time.time()
            self._link.send(b"".join(map(protocol.line_of, requests)))

    def _on_data(self) -> None:
        link = self._link
        if link is None:
            return
        try:
            for line in link.receive():
                if self._link is link:
                    self._take(line, link)
        except (msgspec.DecodeError, BadMessage, UnicodeDecodeError) as error:
            self.fail(f"sent something unreadable ({error})", _SAME_RELEASE)
        if self._link is link and not link.is_open:
            self._link = None
            status, complaint = link.close(0.2)
            said = f" ({masked(complaint)})" if complaint else ""
            if status == script.NO_READER:
                self.fail(f"has no gputop-dist{said}", _INSTALL)
            else:
                problem = f"{'was lost' if self.snapshot else 'cannot be reached'}{said}"
                self.fail(problem, self._shared.transport.remedy(complaint))

    def _take(self, line: bytes, link: Link) -> None:
        if line.startswith(protocol.GREETING):
            self._greet(line.removeprefix(protocol.GREETING).decode(errors="replace")[:20])
        elif line.startswith(protocol.WANTS_READER) and not self._lacks_py_spy:
            from gputop_dist.sources.remote.sending.parcel import parcel

            self._lacks_py_spy = line.removeprefix(protocol.WANTS_READER).decode()
            link.send(parcel())
        elif not self._has_greeted:
            pass  # This is the login's own text, such as a banner, whatever it looks like.
        elif line.startswith(protocol.PIECE) and len(self._pieces) < _MOST_PIECES:
            self._pieces.append(line)
        elif protocol.is_message(line):
            pieces, self._pieces = self._pieces, []
            self._take_reply(protocol.reply_in(protocol.joined(pieces, line)))

    def _greet(self, version: str) -> None:
        if version == protocol.VERSION:
            self._has_greeted = True
            self._send(protocol.Ping())
        elif self._shared.may_send and not self._has_other_release:
            self.close(0)
            self._has_other_release = True
            self.connect_if_due()
        else:
            problem = f"speaks protocol {version}, and this release speaks {protocol.VERSION}"
            self.fail(problem, _SAME_RELEASE)

    def _take_reply(self, reply: protocol.Reply | None) -> None:
        if isinstance(reply, protocol.Pong):
            now, sent_at = time.time(), self._sent_at
            self._pings.append((now - sent_at, (now + sent_at) / 2 - reply.clock))
            if not self.is_attached:
                if len(self._pings) < _FIRST_PINGS:
                    self._send(protocol.Ping())
                else:
                    self._list_jobs()
        elif isinstance(reply, protocol.Jobs) and self._pings:
            self.candidates, self._asked_at = reply.found, None
        elif isinstance(reply, protocol.Refusal):
            self.fail(f"says that {reply.problem}", reply.remedy)
        elif isinstance(reply, protocol.Changes):
            if reply.afresh or self._decoder is None:
                self._decoder = Decoder(self._shared.pool)
            self.snapshot = self._decoder.decode(reply.data)
            self._asked_at, self._failure, self._retry_pause = None, None, _FIRST_RETRY
            self.lost_at = None
