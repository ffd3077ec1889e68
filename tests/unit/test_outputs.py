"""The one interface through which the screen, the printers, the recorder and the hook observe."""

from msgspec.structs import replace

from gputop_dist.model.snapshot import Job, Snapshot
from gputop_dist.model.unavailable import Unavailable
from gputop_dist.monitor.history import History
from gputop_dist.monitor.outputs import Output, broadcast


class Collector(Output):
    def __init__(self, most=None, **attributes):
        self.views, self._most = [], most
        vars(self).update(attributes)

    def observe(self, view):
        self.views.append(view)
        self.is_done = len(self.views) == self._most

    @property
    def times(self):
        return [view.snapshot.time for view in self.views]


def views():
    for time in range(5):
        view = History(None).view_of(Snapshot(time, Job(1, "torchrun")))
        yield replace(view, is_provisional=time == 0)


def test_only_an_output_that_asks_gets_the_views_that_are_held_back():
    recorder, printer = Collector(wants_provisional=True), Collector(most=2)
    broadcast(views(), [recorder, printer])
    assert (recorder.times, printer.times) == ([0, 1, 2], [1, 2])


def test_an_outputs_problem_is_shown_by_those_after_it_and_not_recorded():
    problem = Unavailable("on-hang", "it failed", "try it by hand")
    outputs = Collector(), Collector(problem=problem), Collector()
    broadcast(views(), outputs)
    assert [output.views[-1].snapshot.unavailable for output in outputs] == [(), (), (problem,)]
