"""Serves the latest view to Prometheus."""

import contextlib
import errno
import socket
import socketserver
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Metric, MetricsHandler

from gputop_dist.errors import UserError, raise_if_ours
from gputop_dist.model.view import View
from gputop_dist.monitor.outputs import Farewell, Output
from gputop_dist.report.metrics import metrics_of, single

_LONGEST_WAIT = 60.0


class _Handler(MetricsHandler):
    timeout = 10.0  # A client that falls silent must not keep its thread for days.


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(
        self, address: str, port: int, registry: CollectorRegistry, on_answered: Callable[[], None]
    ) -> None:
        found = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        self.address_family = found[0]
        self._on_answered = on_answered
        super().__init__((str(found[4][0]), port), _Handler.factory(registry))

    def close_request(self, request: socket.socket | tuple[bytes, socket.socket]) -> None:
        super().close_request(request)
        self._on_answered()

    def handle_error(self, *_: object) -> None:
        """A client that hangs up is nothing to draw over the screen."""


class Metrics(Output):
    def __init__(self, address: str, port: int, farewell: Farewell) -> None:
        self._farewell = farewell
        self._latest: tuple[View | None, float] = None, time.monotonic()
        self._scraped_at: deque[float] = deque(maxlen=2)
        self._end_collected, self._end_served = False, threading.Event()
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server = _Server(address, port, registry, self._note_answer)
        except (OSError, UnicodeError) as error:
            raise _refusal(address, port, error) from None
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()

    def observe(self, view: View) -> None:
        self._latest = view, time.monotonic()

    def collect(self) -> Iterator[Metric]:
        """On a thread of the server's, so that a view which nobody asks for costs nothing."""
        now, (view, taken_at) = time.monotonic(), self._latest
        self._scraped_at.append(now)
        yield single("sample_age_seconds", "Since the last sample.", max(0.0, now - taken_at))
        yield from metrics_of(view)
        self._end_collected = view is not None and view.snapshot.job.ended

    def close(self) -> None:
        """Prometheus would otherwise never learn how the job ended."""
        view = self._latest[0]
        if view and view.snapshot.job.ended and not self._farewell.is_hurried():
            with contextlib.suppress(KeyboardInterrupt):
                self._await_one_more_scrape()

    def _note_answer(self) -> None:
        if self._end_collected:
            self._end_served.set()

    def _await_one_more_scrape(self) -> None:
        if len(self._scraped_at) < 2 or self._end_served.is_set():
            return
        earlier, last = self._scraped_at
        seconds = min(_LONGEST_WAIT, last + 1.5 * (last - earlier) - time.monotonic())
        if seconds > 1:
            self._farewell.say(f"waiting up to {seconds:.0f} s for one more scrape of the metrics")
        self._end_served.wait(seconds)


def _refusal(address: str, port: int, error: OSError | UnicodeError) -> UserError:
    raise_if_ours(error)
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        return UserError(f"port {port} is in use", "give --metrics another, one for each job")
    said = error.strerror if isinstance(error, OSError) else "not a name"
    remedy = "give --metrics an address of this host, and a port above 1023"
    return UserError(f"the metrics cannot be served on {address}:{port} ({said})", remedy)
