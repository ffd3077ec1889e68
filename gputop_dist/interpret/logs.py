"""Finds a rank's exception in a log that it may share with the other ranks."""

import re
import signal

from msgspec.structs import replace

from gputop_dist.model.code import Frame
from gputop_dist.model.owners import site_of
from gputop_dist.model.secrets.masking import LONGEST_TEXT, Secrets
from gputop_dist.model.snapshot import Raised

Chain = tuple[Raised, ...]
"""An exception, after those that led to it."""

_LONGEST_SHOWN = 300
_LONGEST_CHAIN = 4
# init_process_group marks a rank's lines (distributed_c10d.py), and so does torchrun's --tee
# (elastic/multiprocessing/tail_log.py).
_MARKED = re.compile(r"^(?:\[[a-z_]+\d+\]:)??\[rank(\d{1,7})\]: ?(.*)")
# torch/multiprocessing/spawn.py
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with the following error:")
# c10d/ProcessGroupNCCL.cpp; libstdc++ on an exception that nothing catches; and nccl2's
# abortProcess, which throws nothing, and names a rank by its number in one group
_FATAL = re.compile(
    r"Watchdog caught collective operation timeout.*"
    r"|(?:what\(\): +|Aborting process on rank \d+ due to )(.*)"
)
# torch/distributed/elastic/multiprocessing, and torch/multiprocessing/spawn.py
_LAUNCHERS_OWN = ("ChildFailedError", "SignalException", "ProcessRaisedException", "ProcessExited")
# CPython's traceback.py, and torch/_utils.py for a worker's exception
_FRAME = re.compile(r' +File "(.{1,4096})", line (\d{1,9}), in (.{1,200})')
_LINKS = ("During handling of the above", "The above exception was the", "Original Traceback")
# Ray's core_worker.cc and raylet_ipc_client.cc, and ray/train/v2/_internal/util.py
_RAY_DISMISSAL = re.compile(
    r"Force kill actor request has received\. exiting immediately\.* (.+)"
    r"|exit_type=INTENDED_\w+, exit_detail=(.+?), has creation"
    # The raylet's way with the workers of a driver that has gone. SIGKILL follows.
    r"|(The process receives a SIGTERM)"
)
_RAY_FAILURE = "Error in training function:"


def exception_in(
    log: str, rank: int, spawn_index: int | None, code: int | None, secrets: Secrets
) -> Chain:
    """`code` is how the rank ended."""
    return _masked(_own_chain(log, rank, spawn_index, code), secrets)


def _own_chain(log: str, rank: int, spawn_index: int | None, code: int | None) -> Chain:
    log, *spawned = _SPAWNED.split(log, maxsplit=1)
    if spawned and int(spawned[0]) == spawn_index:
        return next(reversed(_chains(spawned[1].split("\n"))), ())
    own, unmarked = [], []
    for line in log.split("\n"):
        marked = _MARKED.match(line.rpartition("\r")[2] or line.rstrip("\r"))
        if marked is None:
            unmarked.append(line)
        elif int(marked[1]) == rank:
            own.append(marked[2])
    if found := _chains(own):
        return found[-1]
    # An unmarked exception could be any rank's, so it counts only if there is no other, and if
    # this rank ended as that exception would have made it.
    others = {
        chain[-1].text[:_LONGEST_SHOWN]: chain
        for chain in _chains(unmarked)
        if not any(name in chain[-1].text for name in _LAUNCHERS_OWN)
        and (chain[-1].innermost or code in (-signal.SIGABRT, None))
    }
    return others.popitem()[1] if code != -signal.SIGTERM and len(others) == 1 else ()


def ray_dismissal(core_log: str, secrets: Secrets) -> str | None:
    """Ray ends a worker with status 1 even when all has gone well."""
    found = _RAY_DISMISSAL.search(core_log)
    if found is None:
        return None
    why = secrets.masked(_first_line(next(filter(None, found.groups()))))
    return f"Ray dismissed it ({why[:_LONGEST_SHOWN]})"


def ray_failure(log: str) -> str:
    """The part that tells why its training ended. Any traceback before that was lived through."""
    return "".join(log.rpartition(_RAY_FAILURE)[1:]) if _RAY_FAILURE in log else ""


def recorded_exception(message: str, traceback: str, secrets: Secrets) -> Chain:
    """From the two fields that torchrun's `@record` writes."""
    *before, last = next(reversed(_chains(traceback.split("\n"))), (Raised(""),))
    return _masked((*before, replace(last, text=_first_line(message))), secrets)


def _masked(chain: Chain, secrets: Secrets) -> Chain:
    def shown(text: str, is_source: bool = False) -> str:
        return secrets.masked(text, is_source)[:_LONGEST_SHOWN]

    def line(frame: Frame | None) -> Frame | None:
        return frame and replace(frame, text=shown(frame.text, is_source=True))

    return tuple(Raised(shown(r.text), line(r.innermost), line(r.site)) for r in chain)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:LONGEST_TEXT]


def _chains(lines: list[str]) -> list[Chain]:
    found: list[Chain] = []
    frames: list[Frame] | None = None
    is_linked = False
    for line in lines:
        is_linked |= line.startswith(_LINKS)
        if line.endswith("Traceback (most recent call last):"):
            frames = []
        elif frames is not None and (frame := _FRAME.match(line)):
            frames.append(Frame(frame[1], int(frame[2]), frame[3]))
        elif frames and not frames[-1].text and line.startswith("    "):
            frames[-1] = replace(frames[-1], text=_first_line(line))
        elif frames is not None and re.match(r"[A-Za-z_][\w.]*(: |:?$)", line):
            raised = Raised(
                _first_line(line), frames[-1] if frames else None, site_of(frames[::-1])
            )
            before = found.pop() if is_linked and found else ()
            found.append((*before, raised)[-_LONGEST_CHAIN:])
            frames, is_linked = None, False
        elif fatal := _FATAL.search(line):
            found.append((Raised(_first_line(fatal[1] or fatal[0])),))
    return found
