"""PyTorch's own flight recorder dumps, as one final snapshot."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from gputop_dist.errors import UserError
from gputop_dist.interpret.history import recent
from gputop_dist.interpret.operations import operation_from_record
from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import HISTORY_DEPTH, Collective, Operation
from gputop_dist.model.snapshot import Group, Job, RankSample, Snapshot
from gputop_dist.sources.dump_files import Dump, Entry, read_dump

_RANK = re.compile(r"(?<!\d)(\d{1,6})(?:\.(?:json|pkl|pickle))?$")
_LARGEST_WORLD = 1 << 20
_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
}

Members = tuple[int, ...]


def read_dumps(paths: Sequence[Path]) -> Snapshot:
    dumps = {rank: read_dump(path) for rank, path in sorted(_files_by_rank(paths).items())}
    listed: dict[str, Members | None] = {}
    for dump in dumps.values():
        for config in dump.pg_config.values():
            if config.ranks not in listed:
                listed[config.ranks] = _members(config.ranks)
    world_size = max([*dumps, *(max(ranks) for ranks in listed.values() if ranks)]) + 1
    highest: dict[str, int] = {}
    for entry in (entry for dump in dumps.values() for entry in dump.entries):
        name = entry.process_group[0]
        highest[name] = max(highest.get(name, 0), entry.collective_seq_id)
    now = max((e.time_created_ns for d in dumps.values() for e in d.entries), default=0) / 1e9
    everyone = tuple(range(world_size))
    ranks = []
    for rank, dump in dumps.items():
        groups = _groups(dump, listed, everyone, highest)
        history = _history(dump.entries, {group.name: group.members for group in groups})
        since = history[-1].created if history else 0.0
        ranks.append(
            RankSample(
                rank, "", now, sight="ring", groups=groups, history=history,
                still_since=since, dated=True, looks=2,
            )
        )  # fmt: skip
    job = Job(None, "dumps", world_size=world_size)
    return Snapshot(now, job, tuple(ranks), from_dumps=True)


def _files_by_rank(paths: Sequence[Path]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for given in paths:
        found = [given]
        if given.is_dir():
            found = sorted(p for p in given.iterdir() if p.is_file() and _RANK.search(p.name))
            if not found:
                remedy = "each dump's name must end in its rank, as in comm_lib_trace_rank_3"
                raise UserError(f"{given} holds no flight recorder dumps", remedy)
        for path in found:
            number = _RANK.search(path.name)
            if number is None:
                read_dump(path)
                raise UserError(f"the name of {path} does not end in a rank", "rename it so")
            if files.setdefault(int(number[1]), path) != path:
                problem = f"{files[int(number[1])]} and {path} are both dumps of rank {number[1]}"
                raise UserError(problem, "give the files of one run only")
    return files


def _members(text: str) -> Members | None:
    try:
        ranks = json.loads(text)
    except (ValueError, RecursionError):
        return None
    valid = isinstance(ranks, list) and all(
        type(r) is int and 0 <= r < _LARGEST_WORLD for r in ranks
    )
    return tuple(ranks) if valid else None


def _groups(
    dump: Dump, listed: dict[str, Members | None], everyone: Members, highest: dict[str, int]
) -> tuple[Group, ...]:
    # gloo files all its groups under one empty name, so only its entries tell of them.
    configs = {name: config for name, config in dump.pg_config.items() if name}
    backends = {e.process_group[0]: e.profiling_name.partition(":")[0] for e in dump.entries}
    descriptions = {name: config.desc for name, config in configs.items()}
    descriptions |= dict(entry.process_group for entry in dump.entries)
    completed = _completed(dump, list(configs))
    statuses = dump.pg_status.values()
    unwatched = bool(statuses) and all(s.last_enqueued_collective == -1 for s in statuses)
    groups = []
    for name, description in descriptions.items():
        members = listed[configs[name].ranks] if name in configs else None
        if members == () or (members is None and description == "default_pg"):
            members = everyone
        on_gloo = backends.get(name) == "gloo"
        # Sends and recvs write their own numbers into the same status, so it must be plausible.
        done = 0 if on_gloo else completed.get(name, 0)
        issued = done if 0 < done <= highest.get(name, 0) else 0
        size, in_flight = len(members or ()), False if unwatched else None
        backend = "gloo" if on_gloo else "nccl"
        groups.append(Group(name, description, backend, size, members, issued, 0, in_flight))
    return tuple(groups)


def _completed(dump: Dump, names: list[str]) -> dict[str, int]:
    """The status is filed under a per-process id. Ids and names both count up, so they pair off."""
    if not all(entry.profiling_name.startswith("nccl:") for entry in dump.entries):
        return {}
    ids = {entry.process_group[0]: entry.pg_id for entry in dump.entries}
    if len(names) == len(dump.pg_status) and all(n.isdecimal() and len(n) < 10 for n in names):
        paired = dict(zip(sorted(names, key=int), sorted(dump.pg_status), strict=True))
        ids = paired if ids.items() <= paired.items() else ids
    with_transfers = {entry.process_group[0] for entry in dump.entries if entry.is_p2p}
    return {
        name: dump.pg_status[pg_id].last_completed_collective
        for name, pg_id in ids.items()
        if pg_id in dump.pg_status and name not in with_transfers
    }


def _history(entries: list[Entry], members: dict[str, Members | None]) -> tuple[Collective, ...]:
    operations: dict[Operation, Operation] = {}
    history = []
    first_open = next((at for at, entry in enumerate(entries) if not entry.is_done), len(entries))
    for entry in entries[min(first_open, max(0, len(entries) - HISTORY_DEPTH)) :]:
        group = entry.process_group[0]
        operation = operation_from_record(
            entry.profiling_name,
            group,
            members.get(group),
            [Frame(frame.filename, frame.line, frame.name) for frame in entry.frames],
            tuple(entry.input_sizes[: len(entry.input_dtypes)]),
            tuple(_DTYPES.get(dtype, dtype.lower()) for dtype in entry.input_dtypes),
            entry.timeout_ms / 1e3 if entry.timeout_ms else None,
        )
        completed = entry.time_discovered_completed_ns
        history.append(
            Collective(
                entry.record_id,
                operations.setdefault(operation, operation),
                entry.collective_seq_id,
                entry.p2p_seq_id,
                entry.time_created_ns / 1e9,
                entry.is_done,
                completed / 1e9 if completed else None,
            )
        )
    return recent(history, HISTORY_DEPTH)
