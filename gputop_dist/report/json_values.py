"""The values that recur throughout the JSON report."""

import math

from gputop_dist.model.code import Frame, Value
from gputop_dist.model.rank_call import RankCall

Json = dict[str, object]


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def age(moment: float | None, now: float) -> float | None:
    return round(max(0.0, now - moment), 3) if moment else None


def site_json(frame: Frame | None) -> Json | None:
    if frame is None:
        return None
    return {"file": frame.file, "line": frame.line, "function": frame.function}


def value_json(value: Value) -> Value | str:
    """JSON has no NaN, and a NaN loss is just what parts ranks."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def call_json(call: RankCall, now: float) -> Json:
    operation = call.entry.operation if call.entry else None
    return {
        "group": call.group,
        "seq": call.seq,
        "op": call.op,
        "peer": call.peer,
        "pending": call.pending,
        "age_seconds": age(call.since, now),
        "site": site_json(call.site),
        "site_inferred": call.site_inferred,
        "shapes": operation.shapes if operation else None,
        "dtypes": operation.dtypes if operation else None,
    }
