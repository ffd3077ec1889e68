"""The JSON Schema of the report. A test holds it against the reports of real jobs."""

import json
from typing import Any, get_args

from gputop_dist.model.assessment import Condition
from gputop_dist.model.faults import FaultKind
from gputop_dist.model.findings import FindingKind
from gputop_dist.model.network import DownReason, PortKind
from gputop_dist.model.profile import PARTS, StepBasis, TrainingPhase
from gputop_dist.model.scheduling import HoldKind
from gputop_dist.model.snapshot import ProcessState
from gputop_dist.model.state import StartUp
from gputop_dist.model.verdict import Status

Schema = dict[str, Any]


def _object(optional: Schema | None = None, /, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields | (optional or {}), "required": list(fields)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _or_null(schema: Schema) -> Schema:
    if "enum" in schema:
        return {"enum": [*schema["enum"], None]}
    if isinstance(schema.get("type"), str):
        return schema | {"type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}


def _one_of(*values: str) -> Schema:
    return {"enum": list(values)}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _each(schema: Schema, names: str) -> Schema:
    return dict.fromkeys(names.split(), schema)


def _told(schema: Schema, description: str) -> Schema:
    return {"description": description, **schema}


_TEXT, _WHOLE, _NUMBER, _FLAG = ({"type": t} for t in ("string", "integer", "number", "boolean"))
_TEXT_0, _WHOLE_0, _NUMBER_0, _FLAG_0 = map(_or_null, (_TEXT, _WHOLE, _NUMBER, _FLAG))
_RANKS, _SITE_0, _CAUSE_0 = _ref("ranks"), _or_null(_ref("site")), _or_null(_ref("cause"))
_SHAPES, _FINDING_KIND = _list(_list(_WHOLE)), _one_of(*get_args(FindingKind))
_FIGURE = _told({"type": ["number", "string", "null"]}, "NaN and the infinities are strings.")
_PLACE = {"file": _TEXT, "line": _WHOLE, "function": _TEXT}

_VERDICT = _object(
    status=_one_of(*get_args(Status)),
    kind=_or_null(_one_of(*get_args(FaultKind), "stalled", "died", "timeout", *get_args(HoldKind))),
    ranks=_told(_RANKS, "The ranks at fault. It is empty where the evidence singles out none."),
    summary=_TEXT,
    **_each(_NUMBER_0, "since timeout_in_seconds"),
    sites=_told(_list(_object(**_PLACE, role=_TEXT)), "The most telling comes first."),
    sides=_list(_object(ranks=_RANKS, op=_TEXT, site=_SITE_0, site_inferred=_FLAG, detail=_TEXT_0)),
    differences=_list(
        _object(name=_TEXT, site=_ref("site"), values=_list(_object(ranks=_RANKS, value={})))
    ),
    cause=_CAUSE_0,
    **_each(_list(_TEXT), "evidence next_steps"),
)
_COLLECTIVE = _object(
    **_each(_TEXT_0, "group op"),
    **_each(_WHOLE_0, "seq peer"),
    **_each(_FLAG, "pending site_inferred"),
    age_seconds=_NUMBER_0,
    site=_SITE_0,
    shapes=_or_null(_SHAPES),
    dtypes=_or_null(_list(_TEXT)),
)
_GPU = _object(
    index=_WHOLE,
    mig_instance=_WHOLE_0,
    **_each(_TEXT_0, "uuid name"),
    **_each(_FLAG, "inferred lost"),
    **_each(_WHOLE_0, "process_memory_bytes memory_used_bytes memory_total_bytes"),
    **_each(_NUMBER_0, "utilization_percent power_watts power_limit_watts temperature_celsius"),
    **_each(_NUMBER_0, "sm_activity_percent tensor_activity_percent memory_bandwidth_percent"),
    **_each(_NUMBER_0, "nvlink_sent_bytes_per_second nvlink_received_bytes_per_second"),
    **_each(_NUMBER_0, "pcie_sent_bytes_per_second pcie_received_bytes_per_second"),
    throttling=_list(_TEXT),
    age_seconds=_NUMBER_0,
    **_each(
        _WHOLE_0, "allocated_bytes reserved_bytes peak_allocated_bytes allocation_retries ooms"
    ),
)
_THREAD = _object(
    name=_TEXT,
    **_each(_FLAG, "main confirmed"),
    **_each(_list(_ref("site")), "frames native_frames"),
)
_ENTRY = _object(
    **_each(_TEXT, "group op"),
    **_each(_WHOLE_0, "seq peer"),
    **_each(_FLAG, "retired pending"),
    time=_NUMBER,
    site=_SITE_0,
    shapes=_SHAPES,
    dtypes=_list(_TEXT),
)
_STACK = _object(
    pid=_WHOLE_0, name=_TEXT, worker=_FLAG, age_seconds=_NUMBER_0, threads=_list(_THREAD)
)
_GROUP = _object(
    **_each(_TEXT, "name description backend"), **_each(_WHOLE_0, "size last_issued last_completed")
)
_PROGRESS = _object(
    phase=_or_null(_one_of(*get_args(TrainingPhase))),
    **_each(_WHOLE_0, "step total_steps"),
    **_each(_FIGURE, "epoch loss"),
    source=_TEXT_0,
    seconds_left=_NUMBER_0,
)
_EXIT = _object(
    time=_NUMBER,
    code=_told(_WHOLE_0, "It is negative for a signal."),
    **_each(_TEXT_0, "exception notice"),
    oom_killed=_FLAG_0,
)
_RANK = _object(
    {"stacks": _list(_STACK), "recent_collectives": _list(_ENTRY)},
    rank=_WHOLE,
    rank_inferred=_FLAG,
    host=_TEXT_0,
    state=_one_of(*get_args(Condition)),
    phase=_or_null(_one_of(*get_args(StartUp))),
    process_state=_or_null(_one_of(*get_args(ProcessState))),
    **_each(_WHOLE_0, "local_rank pid host_memory_bytes workers workers_memory_bytes"),
    **_each(_NUMBER_0, "age_seconds stack_age_seconds cpu_percent wait_share"),
    gpus=_list(_GPU),
    groups=_list(_GROUP),
    collective=_or_null(_ref("collective")),
    location=_SITE_0,
    exception=_or_null(_object(type=_TEXT, message=_TEXT, site=_SITE_0)),
    place=_or_null(_object(part=_one_of(*PARTS), frame=_SITE_0, site=_SITE_0)),
    progress=_or_null(_PROGRESS),
    time_shares=_or_null(_object(dict.fromkeys(PARTS, _NUMBER))),
    profile=_or_null(_object(samples=_WHOLE, seconds=_NUMBER, gpu_includes_peers=_FLAG)),
    exit=_or_null(_EXIT),
)
_JOB = _object(
    launcher=_TEXT,
    **_each(_TEXT_0, "name script"),
    **_each(_WHOLE_0, "pid world_size exit_code"),
    restarts=_WHOLE,
    unseen_ranks=_RANKS,
    steps_per_second=_NUMBER_0,
    step_basis=_or_null(_one_of(*get_args(StepBasis))),
    ended=_FLAG,
    attempts=_told(
        _list(_object(number=_WHOLE, verdict=_ref("verdict"))), "Those before a restart."
    ),
)
_PORT = _object(
    name=_TEXT,
    kind=_one_of(*get_args(PortKind)),
    ranks=_RANKS,
    state=_or_null(_one_of("up", "down")),
    down_reason=_or_null(_one_of(*get_args(DownReason))),
    times_down=_WHOLE,
    **_each(_NUMBER_0, "rate_bits_per_second sent_bytes_per_second received_bytes_per_second"),
    errors=_told(_WHOLE_0, "The growth of its error counters since the first look."),
    error_counters={"type": "object", "additionalProperties": _WHOLE},
)
_HOST = _object(
    **_each(_TEXT, "name memory_scope"),
    problem=_TEXT_0,
    age_seconds=_NUMBER_0,
    **_each(_WHOLE_0, "memory_used_bytes memory_limit_bytes shm_used_bytes shm_limit_bytes"),
    ports=_told(_or_null(_list(_PORT)), "Those that the job uses."),
)
_ENVIRONMENT = _object(
    command=_TEXT_0,
    versions=_object(**_each(_or_null(_ref("values")), "torch python nccl driver")),
    variables={"type": "object", "additionalProperties": _ref("values")},
)
_LOG = _object(
    files=_list(_object(name=_TEXT, lines=_WHOLE)),
    quotes=_list(_object(file=_TEXT, line=_WHOLE, text=_TEXT, rank=_WHOLE_0, time=_NUMBER_0)),
    echoes=_WHOLE,
)
_RUN = _object(
    **_each(_NUMBER, "start end share_read"),
    step_seconds=_NUMBER_0,
    step_basis=_or_null(_one_of(*get_args(StepBasis))),
    **_each(_WHOLE_0, "first_step last_step"),
    **_each(_FIGURE, "first_loss last_loss"),
    pauses=_list(_object(kind=_TEXT, count=_WHOLE, seconds=_NUMBER)),
    warnings=_list(_object(kind=_FINDING_KIND, ranks=_RANKS, time=_NUMBER, seconds=_NUMBER)),
)
_REPORT = _object(
    {
        "environment": _ENVIRONMENT,
        "earlier_warnings": _list(
            _object(kind=_or_null(_FINDING_KIND), ranks=_RANKS, summary=_TEXT, time=_NUMBER_0)
        ),
        "run": _told(_or_null(_RUN), "All of a recording, summed up."),
        "log": _or_null(_LOG),
    },
    schema={"const": 1},
    time=_NUMBER,
    job=_JOB,
    verdict=_ref("verdict"),
    ranks=_list(_RANK),
    hosts=_list(_HOST),
    waits=_list(_object(ranks=_RANKS, waits_for=_RANKS, collective=_ref("collective"))),
    first_disagreement=_or_null(_object(group=_TEXT, seq=_WHOLE)),
    findings=_list(_object(kind=_FINDING_KIND, ranks=_RANKS, summary=_TEXT, cause=_CAUSE_0)),
    unavailable=_list(_object(**_each(_TEXT, "source reason remedy"))),
)


def schema_text() -> str:
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The report of gputop-dist",
        "description": "Unknown values are null, and times are Unix seconds. Only `dump` and "
        "`explain` give the optional fields. A later release may add fields and values.",
        **_REPORT,
        "$defs": {
            "verdict": _VERDICT,
            "collective": _COLLECTIVE,
            "site": _object(**_PLACE),
            "cause": _object(**_each(_TEXT, "id summary fix")),
            "ranks": _told(_list(_WHOLE), "Global ranks."),
            "values": _list(_object(value=_TEXT, ranks=_or_null(_RANKS))),
        },
    }
    return json.dumps(schema, indent=1) + "\n"
