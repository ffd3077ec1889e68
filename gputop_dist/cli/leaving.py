"""A signal, or the loss of the terminal, gives a clean exit, which closes a recording."""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
_received: list[int] = []


def _interrupt() -> None:
    raise KeyboardInterrupt


def on_signals(leave: Callable[[], None] = _interrupt) -> None:
    def handle(number: int, _: object) -> None:
        # The kernel and the shell each send a hang-up, and the second must not cut the exit short.
        is_repeat = number == signal.SIGHUP and is_asked_for()
        _received.append(number)
        if not is_repeat:
            leave()

    for number in _SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)


def is_asked_for() -> bool:
    return bool(_received)


def status() -> int:
    """SIGTERM counts as Ctrl-C."""
    first = _received[0] if _received else signal.SIGINT
    return 128 + (signal.SIGINT if first == signal.SIGTERM else first)


@contextlib.contextmanager
def screen(leave: Callable[[], None]) -> Iterator[None]:
    """While a screen is shown, it is asked to leave, so that it can restore the terminal."""
    closed, close = os.pipe()

    def watch_terminal() -> None:
        # No SIGHUP comes to a process outside the terminal's session, or under a shell that lives.
        watched = select.poll()
        for fd in (0, closed):
            watched.register(fd, 0)
        if 0 in dict(watched.poll()):
            _received.append(signal.SIGHUP)
            leave()
        os.close(closed)

    on_signals(leave)
    try:
        threading.Thread(target=watch_terminal, name="terminal", daemon=True).start()
        yield
    finally:
        os.close(close)
        on_signals()
