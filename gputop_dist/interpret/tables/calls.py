"""Finds torch's calls and their arguments in a stack. No other variable's value leaves here."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_dist.interpret.tables import frames as known
from gputop_dist.interpret.tables.operations import OPS, RECV, SEND, op_name
from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import UNNAMED_OP, UNNAMED_TRANSFER
from gputop_dist.model.stacks import Call, Callee, KernelWait
from gputop_dist.model.units import LARGEST_WORLD
from gputop_dist.model.wait import SetUp

# Functions of torch/distributed/distributed_c10d.py, and their arguments.
INIT, _NEW_GROUP = "init_process_group", "new_group"
SET_UPS: dict[str, SetUp] = {INIT: "world", _NEW_GROUP: "subgroup"}
_GROUP_MAKERS = (_NEW_GROUP, "_new_group_with_tag", "split_group")
_OPS = {name: name for name in OPS}
_OPS |= {"isend": SEND, "irecv": RECV, "batch_isend_irecv": UNNAMED_TRANSFER}
_PEER_ARGUMENTS = {SEND: "dst", RECV: "src", "broadcast": "src"}

_INTEGER = re.compile(r"\d{1,7}")
_INTEGERS = re.compile(r"[\[(]\d{1,7}(, \d{1,7})*,?[\])]")
# torch/multiprocessing/spawn.py
_ERROR_FILE = re.compile(r'"(.*/pytorch-errorfile-\w+\.pickle)"')

Variables = Callable[[int, str], str]
"""From a frame's index and a variable's name to its repr, or nothing."""


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _rank(text: str) -> int | None:
    """A script may pass any number. torch will refuse one that no job could have."""
    found = _integer(text)
    return found if found is not None and found < LARGEST_WORLD else None


def call_in(
    frames: Sequence[Frame],
    variables: Variables,
    kernel_wait: KernelWait,
    callee: Callee | None = None,
) -> Call | None:
    in_c10d = [at for at, frame in enumerate(frames) if known.C10D.has_file(frame.file)]
    for at in reversed(in_c10d):
        if frames[at].function == INIT:
            rank, world_size = (_rank(variables(at, name)) for name in ("rank", "world_size"))
            stores = (at for at, frame in enumerate(frames) if known.MAKES_STORE.matches(frame))
            port = next((_integer(variables(store, "port")) for store in stores), None)
            timeout = _integer(variables(at, "timeout"))
            return Call(INIT, rank=rank, world_size=world_size, port=port, timeout=timeout)
        if frames[at].function in _GROUP_MAKERS:
            timeouts = (_integer(variables(at, "timeout")) for at in in_c10d)
            timeout = next(filter(None, timeouts), None)
            return Call(_NEW_GROUP, members=_members(in_c10d, variables), timeout=timeout)
    for at in in_c10d:
        if op := _OPS.get(op_name(frames[at].function)):
            return Call(op, _peer(in_c10d, variables, op))
    return _native_call(frames[0], kernel_wait, callee) if frames else None


def _native_call(innermost: Frame, kernel_wait: KernelWait, callee: Callee | None) -> Call | None:
    if known.DDP_SET_UP.matches(innermost):
        return Call(UNNAMED_OP)
    if kernel_wait == "lock" and known.BACKWARD.matches(innermost):
        # Where DDP waits for its gradients.
        return Call("all_reduce", guessed=True)
    if kernel_wait == "lock" and known.MAY_WAIT_FOR_COLLECTIVES.matches(innermost):
        return Call(UNNAMED_OP, guessed=True)
    if known.UNREAD_CALL.matches(callee):
        return Call(UNNAMED_OP, guessed=True)
    if known.WORK_WAIT.matches(callee) or known.WORK_POLL.matches(callee):
        return Call(UNNAMED_TRANSFER, guessed=True)
    return None


def with_native_frames(call: Call | None, frames: Sequence[Frame]) -> Call | None:
    """They show which way a transfer goes, and waits that nothing in Python shows."""
    if call is not None and not call.guessed:
        return call
    for op, native in ((SEND, known.NATIVE_SEND), (RECV, known.NATIVE_RECV)):
        if native.is_among(frames):
            return Call(op)
    waits = known.NATIVE_WORK_WAIT, known.NATIVE_UNREAD_CALL
    is_waiting = call is None and any(wait.is_among(frames) for wait in waits)
    return Call(UNNAMED_OP, guessed=True) if is_waiting else call


def _peer(in_c10d: Sequence[int], variables: Variables, op: str) -> int | None:
    """A global rank. The `group_` twin of the argument is one only in the default group."""
    argument = _PEER_ARGUMENTS.get(op)
    if argument is None:
        return None
    for at in reversed(in_c10d):
        peer = _rank(variables(at, argument))
        if peer is None and variables(at, "group") == "None":
            peer = _rank(variables(at, f"group_{argument}"))
        if peer is not None:
            return peer
    return None


def _members(in_c10d: Sequence[int], variables: Variables) -> tuple[int, ...] | None:
    """py-spy cuts a long list short, and then the members are unknown."""
    for at in in_c10d:
        value = variables(at, "ranks")
        if _INTEGERS.fullmatch(value):
            members = tuple(map(int, _INTEGER.findall(value)))
            return members if max(members) < LARGEST_WORLD else None
    return () if variables(in_c10d[-1], "ranks") == "None" else None


class Spawned(NamedTuple):
    """The arguments that torch.multiprocessing.spawn gave a process."""

    process_index: int
    error_file: str | None
    """Where it is to leave its traceback. Old releases of torch use a queue."""


def spawned_with(frames: Sequence[Frame], variables: Variables) -> Spawned | None:
    at = next((at for at, frame in enumerate(frames) if known.SPAWNED.matches(frame)), None)
    if at is None or (index := _integer(variables(at, "i"))) is None:
        return None
    path = _ERROR_FILE.fullmatch(variables(at, "error_file"))
    return Spawned(index, path[1] if path else None)
