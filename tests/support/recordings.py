"""Recordings of generated jobs."""

from types import SimpleNamespace

from gputop_dist.monitor.history import History
from gputop_dist.monitor.outputs import broadcast
from gputop_dist.monitor.recording import RecordingOutput
from gputop_dist.monitor.replay import Replay
from gputop_dist.sources.recording import writer
from gputop_dist.sources.recording.reader import Recording
from gputop_dist.sources.recording.writer import Recorder
from tests.support.programs import inject, parallel_job
from tests.support.simulation import START, Simulation


def snapshots(fault="skip", count=12, **modes):
    program = parallel_job("nccl", 3, 1, 2, rounds=40, **modes)
    assert inject(program, fault, 1, 183)
    simulation = Simulation(program)
    return [simulation.snapshot(START + 0.5 + 0.7 * step) for step in range(count)]


def record(path, taken, **options):
    output = RecordingOutput(Recorder(path, None, **options))
    views = list(map(History(None).view_of, taken))
    broadcast(views, [output])
    output.close()
    assert output.problem is None
    return views


def replayed(path):
    recording = Recording(path)
    try:
        return [view for _, view in Replay(recording, None).all_views()]
    finally:
        recording.close()


def spend_the_allowance(monkeypatch):
    """Every sample that may be thinned then is."""
    spent = SimpleNamespace(is_spent=True, spend=lambda *_: None)
    monkeypatch.setattr(writer, "Allowance", lambda: spent)
