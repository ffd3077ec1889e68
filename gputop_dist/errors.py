"""The errors that users see."""

import errno
import os


class UserError(Exception):
    """Something that the user can put right: what went wrong, and what to do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}; {remedy}")
        self.problem = problem
        self.remedy = remedy


class Denied(UserError):
    """The job is there, and we may not read it."""


class Shortage(UserError):
    """We have run out of something ourselves, which says nothing about the job."""


SHORT_OF_MEMORY = (
    "the monitor is short of memory",
    "raise `ulimit -v` and `ulimit -d`, or free some memory",
)
SHORT_OF_FILES = "the monitor is short of file descriptors", "raise `ulimit -n`"
_SHORT_OF_THREADS = (
    "the monitor cannot start a thread or a process",
    "raise `ulimit -u` and `ulimit -v`, or the container's limit on processes",
)
_BY_NUMBER = {
    errno.ENOMEM: SHORT_OF_MEMORY,
    errno.EMFILE: SHORT_OF_FILES,
    errno.ENFILE: SHORT_OF_FILES,
    errno.EAGAIN: _SHORT_OF_THREADS,
}
# The dynamic loader and the interpreter report these as text alone.
_BY_TEXT = {
    **{os.strerror(number): words for number, words in _BY_NUMBER.items()},
    "failed to map segment": SHORT_OF_MEMORY,
    "can't allocate": SHORT_OF_MEMORY,
    "can't start new thread": _SHORT_OF_THREADS,
}


def shortage_in(error: BaseException | None) -> Shortage | None:
    words = None
    if isinstance(error, Shortage):
        return error
    if isinstance(error, MemoryError):
        words = SHORT_OF_MEMORY
    elif isinstance(error, OSError):
        words = _BY_NUMBER.get(error.errno or 0)
    elif isinstance(error, ImportError | RuntimeError):
        words = next((found for text, found in _BY_TEXT.items() if text in str(error)), None)
    return Shortage(*words) if words else None


def raise_if_ours(error: BaseException) -> None:
    """For wherever a failed read would otherwise be taken for a fact about the job."""
    if shortage := shortage_in(error):
        raise shortage from None


class if_readable:
    """Suppresses an OSError that says a file is gone or denied, but not a shortage of our own."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, OSError):
            raise_if_ours(error)
        return isinstance(error, OSError)
