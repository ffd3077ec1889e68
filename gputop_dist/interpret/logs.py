"""Finds a rank's exception in a log that it may share with the other ranks."""

import re

# init_process_group marks a rank's lines (distributed_c10d.py), and so does torchrun's --tee
# (elastic/multiprocessing/tail_log.py).
_MARKED = re.compile(r"^(?:\[[a-z_]+\d+\]:)??\[rank(\d+)\]: ?(.*)")
# torch/multiprocessing/spawn.py
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with the following error:")
# c10d/ProcessGroupNCCL.cpp, and libstdc++ on an exception that nothing catches
_FATAL = re.compile(r"Watchdog caught collective operation timeout.*|what\(\): +(.*)")
# torch/distributed/elastic/multiprocessing, and torch/multiprocessing/spawn.py
_LAUNCHERS_OWN = ("ChildFailedError", "SignalException", "ProcessRaisedException", "ProcessExited")


def exception_in(log: str, rank: int, spawn_index: int | None, or_unmarked: bool) -> str | None:
    log, *spawned = _SPAWNED.split(log, maxsplit=1)
    if spawned and int(spawned[0]) == spawn_index:
        return next(reversed(_exceptions(spawned[1].split("\n"))), None)
    own, unmarked = [], []
    for line in log.split("\n"):
        marked = _MARKED.match(line.rpartition("\r")[2] or line.rstrip("\r"))
        if marked is None:
            unmarked.append(line)
        elif int(marked[1]) == rank:
            own.append(marked[2])
    if found := _exceptions(own):
        return found[-1]
    # An unmarked exception could be any rank's, so it counts only if there is no other.
    others = {text for text in _exceptions(unmarked) if not any(n in text for n in _LAUNCHERS_OWN)}
    return others.pop() if or_unmarked and len(others) == 1 else None


def _exceptions(lines: list[str]) -> list[str]:
    found, in_traceback = [], False
    for line in lines:
        if line.endswith("Traceback (most recent call last):"):
            in_traceback = True
        elif in_traceback and re.match(r"[A-Za-z_][\w.]*(: |:?$)", line):
            found.append(line)
            in_traceback = False
        elif fatal := _FATAL.search(line):
            found.append(fatal[1] or fatal[0])
    return found
