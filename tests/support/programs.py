"""Generated training programs: the calls that each rank of a parallel job makes, and faults."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Step:
    """One call, with the computing that comes before it."""

    op: str
    group: str
    line: int
    peer: int | None = None
    size: int = 8
    seconds: float = 0.01
    then_sync: bool = False
    """The CPU reads a result afterwards, and so waits for the GPU."""
    in_backward: bool = False
    fault: str = ""


@dataclass
class Program:
    backend: str
    groups: dict[str, tuple[int, ...]]
    steps: dict[int, list[Step]]
    recorder: bool = True
    blocking_wait: bool = False
    batched: bool = False
    """Sends and recvs go through batch_isend_irecv."""
    batches_retire_at_once: bool = False
    """As on the nccl2 of torch 2.15, and no longer on that of 2.16."""
    unmarked_sync: bool = False
    """The line that waits for the GPU does not look as if it did."""
    guilty: set[int] = field(default_factory=set)


def parallel_job(backend, data=2, tensor=1, pipeline=1, rounds=12, layers=2, ddp=False, **modes):
    size = data * tensor * pipeline
    groups = {"0": tuple(range(size))}
    names = {}

    def group_of(members):
        if members not in names:
            names[members] = str(len(groups))
            groups[names[members]] = members
        return names[members]

    steps, stage_size = {}, data * tensor
    for rank in range(size):
        stage, column = rank // stage_size, rank % tensor
        one = []
        pipe = group_of(range(rank % stage_size, size, stage_size)) if pipeline > 1 else None
        if stage > 0:
            one.append(Step("recv", pipe, 10, rank - stage_size))
        if tensor > 1:
            group = group_of(range(rank - column, rank - column + tensor))
            one += [Step("all_gather", group, 20), Step("all_reduce", group, 21)] * layers
        if stage < pipeline - 1:
            one.append(Step("send", pipe, 30, rank + stage_size))
            one.append(Step("recv", pipe, 31, rank + stage_size))
        if stage > 0:
            one.append(Step("send", pipe, 40, rank - stage_size))
        if data > 1:
            first = stage * stage_size + column
            members = range(first, first + stage_size, tensor)
            group = "0" if len(members) == size else group_of(members)
            one.append(Step("all_reduce", group, 50, size=4096, in_backward=ddp))
        one += [Step("all_reduce", "0", 60, size=1), Step("broadcast", "0", 61, then_sync=True)]
        steps[rank] = one * rounds
    groups = {name: tuple(members) for name, members in groups.items()}
    return Program(backend, groups, steps, **modes)


def inject(program, fault, rank, at):
    """Returns False if the fault cannot be made at that call."""
    steps = program.steps[rank]
    step = steps[at]
    is_collective = step.peer is None
    if fault in ("lock", "stopped"):
        steps[at] = replace(step, fault=fault)
    elif fault == "busy":
        steps[at] = replace(step, seconds=100.0, fault="busy")
    elif fault == "device" and is_collective and program.backend != "gloo":
        steps[at] = replace(step, fault=fault)
    elif fault == "transport" and is_collective:
        steps[at] = replace(step, fault=fault)
        return True
    elif fault == "skip":
        if step.then_sync:
            steps[at - 1] = replace(steps[at - 1], then_sync=True)
        del steps[at]
    elif fault == "extra" and is_collective:
        steps.insert(at, Step("barrier", step.group, 99, then_sync=True))
    elif fault == "shape" and step.op in ("all_reduce", "broadcast"):
        steps[at] = replace(step, size=step.size + 1)
    elif fault == "swap" and steps[at + 1].group != step.group:
        steps[at : at + 2] = steps[at + 1], step
    elif fault == "leave":
        steps[at:] = [Step("barrier", "0", 90, then_sync=True)]
    else:
        return False
    program.guilty.add(rank)
    return True
