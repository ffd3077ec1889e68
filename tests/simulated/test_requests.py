"""A request for stacks is always answered, by a view that the screen is shown."""

from gputop_dist.monitor.live import Monitor
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation


class OldHang:
    """Its first samples leave the verdict open, as those of a real one do."""

    def __init__(self, failures=0):
        program = parallel_job("gloo", 3)
        assert inject(program, "stopped", 1, 13)
        self._simulation, self._failures = Simulation(program), failures
        self._request, self.taken = None, []

    def request_stacks(self, native=False):
        self._request = "native" if native else "python"

    def request_history(self, ranks):
        pass

    def sample(self):
        request, self._request = self._request, None
        if request and self._failures:
            self._failures -= 1
            raise MemoryError
        self.taken.append(request)
        return self._simulation.snapshot(self._simulation.last_move + 0.4 * len(self.taken))


def test_one_that_comes_while_the_first_views_are_held_back():
    monitor = Monitor(OldHang(), 0.001, None)
    monitor.request_stacks()
    views = monitor.views()
    assert next(views).is_provisional
    assert next(view for view in views if not view.is_provisional).answers_request
    assert not next(views).answers_request


def test_one_that_meets_a_shortage_is_made_again():
    source = OldHang(failures=1)
    monitor = Monitor(source, 0.001, None)
    views = (view for view in monitor.views() if not view.is_provisional)
    next(views)
    monitor.request_stacks(native=True)
    assert next(views).answers_request and source.taken[-1] == "native"
