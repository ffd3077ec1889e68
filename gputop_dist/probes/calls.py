"""Finds the torch.distributed call in a stack. No other variable's value leaves this module."""

import re
from collections.abc import Sequence

from gputop_dist.model.code import Frame, Owner, owner
from gputop_dist.model.collectives import in_backward, in_c10d, op_name
from gputop_dist.model.stacks import UNNAMED_OP, Call
from gputop_dist.probes.cpython.pyspy import RawFrame

_OPS = {
    name: name
    for name in (
        *("all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all", "all_to_all_single"),
        *("barrier", "broadcast", "gather", "monitored_barrier", "reduce", "reduce_scatter"),
        *("reduce_scatter_tensor", "scatter", "send", "recv"),
    )
} | {"isend": "send", "irecv": "recv", "batch_isend_irecv": "wait"}
_GROUP_MAKERS = ("new_group", "_new_group_with_tag", "split_group")
_PEER_ARGUMENTS = {"send": "dst", "recv": "src"}
_NATIVE_COLLECTIVES = (
    "/torch/nn/parallel/distributed.py",
    "/torch/distributed/utils.py",
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/_functional_collectives.py",
    "/torch/distributed/pipelining/schedules.py",
)
# These do nothing but a collective, which is often NCCL's first, and then polls or spins.
_DDP_COLLECTIVES = (
    "_verify_param_shape_across_processes",
    "_sync_params_and_buffers",
    "_distributed_broadcast_coalesced",
)
_WAIT = re.compile(r"\.wait\((\s*\)|\w*time)", re.IGNORECASE)
_INTEGER = re.compile(r"\d{1,7}")
_INTEGERS = re.compile(r"[\[(]\d{1,7}(, \d{1,7})*,?[\])]")


def _value(frame: RawFrame, name: str) -> str:
    return next((v.repr or "" for v in frame.locals or () if v.name == name), "")


def _integer(frame: RawFrame, name: str) -> int | None:
    value = _value(frame, name)
    return int(value) if _INTEGER.fullmatch(value) else None


def call_in(raw: Sequence[RawFrame], innermost: Frame | None, kernel_wait: str) -> Call | None:
    frames = [frame for frame in raw if in_c10d(frame.filename)]
    for frame in reversed(frames):
        if frame.name == "init_process_group":
            rank, world_size = _integer(frame, "rank"), _integer(frame, "world_size")
            return Call(frame.name, rank=rank, world_size=world_size)
        if frame.name in _GROUP_MAKERS:
            return Call("new_group", members=_members(frames))
    for frame in frames:
        if op := _OPS.get(op_name(frame.name)):
            return Call(op, _peer(frames, op))
    if (
        innermost
        and innermost.function in _DDP_COLLECTIVES
        and owner(innermost.file) is Owner.TORCH
    ):
        return Call(UNNAMED_OP)
    if innermost is None or kernel_wait != "lock":
        return None
    if in_backward(innermost.file):
        # Where DDP waits for its gradients.
        return Call("all_reduce", guessed=True)
    if innermost.file.endswith(_NATIVE_COLLECTIVES):
        return Call(UNNAMED_OP, guessed=True)
    # Work.wait has no Python frame, unlike the waits of threading and multiprocessing.
    is_work = _WAIT.search(innermost.text) and owner(innermost.file) is not Owner.STDLIB
    return Call("wait", guessed=True) if is_work else None


def _peer(frames: Sequence[RawFrame], op: str) -> int | None:
    """A global rank. The `group_` twin of the argument is one only in the default group."""
    argument = _PEER_ARGUMENTS.get(op)
    if argument is None:
        return None
    for frame in reversed(frames):
        peer = _integer(frame, argument)
        if peer is None and _value(frame, "group") == "None":
            peer = _integer(frame, f"group_{argument}")
        if peer is not None:
            return peer
    return None


def _members(frames: Sequence[RawFrame]) -> tuple[int, ...] | None:
    """py-spy cuts a long list short, and then the members are unknown."""
    for frame in frames:
        value = _value(frame, "ranks")
        if _INTEGERS.fullmatch(value):
            return tuple(map(int, _INTEGER.findall(value)))
    return () if _value(frames[-1], "ranks") == "None" else None


def spawn_index(raw: Sequence[RawFrame]) -> int | None:
    """The argument that torch.multiprocessing.spawn gave this process."""
    for frame in raw:
        if frame.name == "_wrap" and frame.filename.endswith("/torch/multiprocessing/spawn.py"):
            return _integer(frame, "i")
    return None


def fingerprint(raw: Sequence[RawFrame]) -> int:
    """Changes when a loop's variables do."""
    return hash(tuple(variable.repr for frame in raw for variable in frame.locals or ()))
