"""A job's log keeps both its ends within its limit, and says what it has dropped."""

import os
import re

from gputop_dist.sources.launch.keeper import Log

GAP = re.compile(rb"\n\[gputop-dist: ([\d,]+) bytes of output were dropped here: (.*)\]\n")


def test_the_middle_is_dropped_and_counted(tmp_path):
    fd = os.open(tmp_path / "log", os.O_RDWR | os.O_CREAT)
    log, lines = Log(fd, 200_000), [b"%099d\n" % number for number in range(20_000)]
    for line in lines:
        log.write(line)
        assert os.fstat(fd).st_size <= 200_000
    os.close(fd)
    head, count, why, tail = GAP.split((tmp_path / "log").read_bytes())
    whole = b"".join(lines)
    assert whole.startswith(head) and whole.endswith(tail) and min(len(head), len(tail)) > 40_000
    assert len(head) + int(count.replace(b",", b"")) + len(tail) == len(whole)
    assert why == b"the log is at its limit"


def test_what_the_disk_refused_is_noted_when_it_takes_writes_again(tmp_path):
    fd = os.open("/dev/full", os.O_RDWR)
    log = Log(fd, 200_000)
    log.write(b"lost")
    with open(tmp_path / "log", "wb") as file:
        os.dup2(file.fileno(), fd)
    log.write(b"kept")
    os.close(fd)
    assert GAP.split((tmp_path / "log").read_bytes()) == [
        b"",
        b"4",
        b"No space left on device",
        b"kept",
    ]
