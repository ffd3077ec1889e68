"""`run`: start a job and watch it. The job never depends on the monitor."""

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputop_dist.cli import leaving
from gputop_dist.cli.messages import say
from gputop_dist.cli.output import is_ascii, wants_screen
from gputop_dist.cli.printers import Changes
from gputop_dist.cli.watching import show, side_outputs
from gputop_dist.errors import UserError, shortage_in
from gputop_dist.model.view import View
from gputop_dist.monitor.live import Monitor
from gputop_dist.monitor.outputs import Output, broadcast
from gputop_dist.probes.gpu.vendors import open_gpus
from gputop_dist.probes.linux import own_limits
from gputop_dist.probes.process import Processes
from gputop_dist.report.spans import Line, as_text
from gputop_dist.sources.launch.job import Launch
from gputop_dist.sources.launch.output import LogTail
from gputop_dist.sources.local.discovery import Target
from gputop_dist.sources.local.job import LocalJob
from gputop_dist.sources.recording import store

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_STOP_SECONDS = 10.0


def run(options: argparse.Namespace) -> int:
    on_screen = wants_screen(options)
    stem = _stem(on_screen)
    record = options.record or (f"{stem}{store.SUFFIX}" if stem and not options.no_record else None)
    with side_outputs(options, record) as beside:
        launch = _start(options.command, stem, on_screen)
        log_lines = LogTail(launch.logs[0]).lines if on_screen else tuple
        kept = [f"output in {log}" for log in launch.logs]
        kept += [f"recording in {record}"] if record else []
        if kept and not on_screen:
            say(", ".join(kept))
        stop_job = False
        try:
            with launched_job(launch, options.interval) as source:
                monitor = Monitor(source, options.interval, options.hang_after, log_lines)
                if on_screen:
                    stop_job = show(monitor, options, beside, "owns the job")[1] == "stop the job"
                else:
                    _follow(monitor, launch, is_ascii(options), beside)
        except Exception as error:
            why = error if isinstance(error, UserError) else shortage_in(error) or repr(error)
            say(f"the watching has stopped, and the job goes on: {why}")
        if on_screen:
            say(", ".join(kept))
        if stop_job:
            launch.stop(_STOP_SECONDS)
        if launch.has_ended():
            leaving.on_signals()  # They may now cut short the wait for a hook or a webhook.
    if on_screen and not (stop_job or launch.has_ended()):
        say(f"the job goes on; `gputop-dist attach {launch.pid}` shows it again")
        return 0
    status = launch.wait()
    leaving.on_signals()  # There is no job left to pass them to.
    with contextlib.suppress(KeyboardInterrupt):
        for lack in launch.finish_output():
            say(lack)
    return status


def _stem(on_screen: bool) -> Path | None:
    try:
        return store.new_run_stem()
    except UserError as error:
        if on_screen:
            raise  # The job's output would be kept nowhere.
        say(f"no log or recording is kept: {error}.")
        return None


@contextlib.contextmanager
def launched_job(launch: Launch, interval: float) -> Iterator[LocalJob]:
    own_limits.allow_many_files()  # Only now, as the job must not inherit it.
    processes = Processes()
    target = Target(processes.child(launch.pid))
    with contextlib.closing(LocalJob(processes, target, open_gpus(interval))) as source:
        yield source


def _follow(monitor: Monitor, launch: Launch, ascii_only: bool, beside: Sequence[Output]) -> None:
    signal.signal(signal.SIGCHLD, lambda *_: monitor.wake() if launch.has_ended() else None)

    def tell(view: View, lines: list[Line]) -> None:
        for line in as_text(lines, ascii_only).splitlines():
            say(line)
        if lines and view.verdict.status in ("hung", "failed"):
            for text in (*view.explanation.evidence, *view.explanation.next_steps):
                say(f"  {text}")

    broadcast(monitor.views(), [*beside, Changes(tell), _UntilItEnds(launch)])


class _UntilItEnds(Output):
    """Ranks that outlive the command must not keep us from exiting as it did."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._was_over = False

    def observe(self, view: View) -> None:
        # One more view is taken after its end, to hold how it ended.
        self.is_done, self._was_over = self._was_over, self._launch.has_ended()


def _start(command: Sequence[str], stem: Path | None, on_screen: bool) -> Launch:
    if on_screen:
        return Launch(command, stem, on_screen)
    # A signal that comes while the job is being started is meant for it too.
    early: list[int] = []
    numbers = [n for n in _signals_for_the_job() if signal.getsignal(n) != signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, lambda received, _: early.append(received))
    launch = Launch(command, stem, on_screen)
    for number in numbers:
        signal.signal(number, lambda received, _: launch.send(received))
    for received in early:
        launch.send(received)
    return launch


def _signals_for_the_job() -> Sequence[signal.Signals]:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        # With no terminal to lose, a hang-up can only be meant for the job.
        return (*_PASSED_ON, signal.SIGHUP)
    return _PASSED_ON
