"""How long the monitor stays after its job, so that each scraper learns of the end."""

import pytest

from gputop_dist.monitor.scrapers import Scrapers

END = 100


def seconds_to_stay(*scrapes):
    moments = iter([*(moment for _, moment in scrapes), END + 1])
    scrapers = Scrapers(lambda: next(moments))
    for client, _ in scrapes:
        with scrapers.serving(client):
            pass
    return scrapers.seconds_until_all_have_seen(END)


@pytest.mark.parametrize(
    ("scrapes", "seconds"),
    [
        pytest.param([], 0, id="nobody"),
        pytest.param([("curl", 99)], 0, id="one look"),
        pytest.param([("a", 75), ("a", 95)], 25, id="one scraper"),
        pytest.param([("a", 80), ("a", 100)], 0, id="it has seen the end"),
        pytest.param([("a", 10), ("a", 30)], 0, id="it has left"),
        pytest.param([("a", 75), ("a", 95), ("curl", 96)], 25, id="a look just after its turn"),
        pytest.param([("a", 75), ("a", 95), ("curl", 100)], 25, id="a look sees the end first"),
        pytest.param([("a", 75), ("a", 94), ("a", 95)], 23.5, id="a retry"),
        pytest.param([("a", 75), ("b", 80), ("a", 95), ("b", 100)], 25, id="a pair"),
    ],
)
def test_the_monitor_stays_for_the_next_turn_of_each(scrapes, seconds):
    assert seconds_to_stay(*scrapes) == seconds


def test_an_answer_that_did_not_get_through_does_not_count():
    moments = iter([75, 95, END, END + 1])
    scrapers = Scrapers(lambda: next(moments))
    for _ in range(2):
        with scrapers.serving("a"):
            pass
    with pytest.raises(BrokenPipeError), scrapers.serving("a"):
        raise BrokenPipeError
    assert scrapers.seconds_until_all_have_seen(END) == 25
