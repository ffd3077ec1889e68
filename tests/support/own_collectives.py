"""What has to be said of a job of `own_collectives.py`."""

from tests.support.jobs import marked_line
from tests.support.tool import cited, first, first_alarm, gist


def check_judged_from_threads(work, reports, words):
    healthy = first(reports, lambda report: gist(report)[0] == "healthy")
    (gap,) = (gap for gap in healthy["unavailable"] if gap["source"] == "collectives")
    assert words in gap["reason"] and "judged from its threads" in gap["reason"]
    work.tell()
    report = first_alarm(reports)
    assert gist(report) == ("hung", "no_progress", [1]), report["verdict"]
    assert cited(report)[0] == marked_line("own_collectives.py", "stuck")
