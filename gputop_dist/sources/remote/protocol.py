"""What the monitor and a node's reader say to each other.

Each message is one line of base64 behind a mark, because srun forwards lines, and a login shell
may print lines of its own.
"""

import base64
import binascii

import msgspec
from msgspec import Struct

from gputop_dist.model.encoding import encoded

VERSION = 3
GREETING = b"@gputop-dist protocol "
_MARK = b"@@"


class Ping(Struct, tag=True):
    sent_at: float


class ListJobs(Struct, tag=True):
    variables: dict[str, str] = {}
    """Only the jobs whose environment holds these."""


class Attach(Struct, tag=True):
    pid: int
    interval: float


class Sample(Struct, tag=True):
    afresh: bool = False
    """Start a new stream of changes."""
    brief: bool = False
    """The job is large: send deep history and running stacks only for `focus`."""
    focus: tuple[int, ...] = ()
    stacks: str | None = None
    """`python` or `native`, to take every rank's now."""
    profile: bool = False


class Pong(Struct, tag=True):
    sent_at: float
    clock: float


class Candidate(Struct):
    key: str
    """The same on every node of one job."""
    pid: int
    description: str


class Jobs(Struct, tag=True):
    found: list[Candidate]


class Changes(Struct, tag=True):
    afresh: bool
    data: bytes


class Refusal(Struct, tag=True):
    problem: str
    remedy: str


Request = Ping | ListJobs | Attach | Sample
Reply = Pong | Jobs | Changes | Refusal
_REQUESTS: "msgspec.msgpack.Decoder[Request]" = msgspec.msgpack.Decoder(Request)
_REPLIES: "msgspec.msgpack.Decoder[Reply]" = msgspec.msgpack.Decoder(Reply)


def line_of(message: Request | Reply) -> bytes:
    return _MARK + base64.b64encode(encoded(msgspec.msgpack.encode, message)) + b"\n"


def _payload(line: bytes) -> bytes:
    try:
        return base64.b64decode(line[len(_MARK) :])
    except binascii.Error as error:
        raise msgspec.DecodeError(str(error)) from None


def request_in(line: bytes) -> Request | None:
    return _REQUESTS.decode(_payload(line)) if line.startswith(_MARK) else None


def reply_in(line: bytes) -> Reply | None:
    return _REPLIES.decode(_payload(line)) if line.startswith(_MARK) else None
