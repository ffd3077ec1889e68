"""The variables that set the culprits apart from the other ranks."""

from collections.abc import Iterable

from gputop_dist.diagnosis import policy
from gputop_dist.model.code import Frame, Value, Variable
from gputop_dist.model.state import JobState
from gputop_dist.model.verdict import Difference, Verdict

_Readings = dict[tuple[str, str, str], dict[int, tuple[Frame, Variable]]]


def differences_in(verdict: Verdict, job: JobState) -> tuple[Difference, ...]:
    odd = verdict.ranks or (verdict.sides[0].ranks if len(verdict.sides) == 2 else ())
    if not odd or verdict.kind == "idle" or not verdict.faults:
        return ()
    culprits = frozenset(odd)
    rest = [rank for rank, state in job.ranks.items() if rank not in culprits and state.scopes]
    found = []
    for readings in _readings([*odd[: policy.MOST_CHECKED], *rest[: policy.MOST_CHECKED]], job):
        values = {rank: variable.value for rank, (_, variable) in readings.items()}
        site, variable = next(iter(readings.values()))
        if not variable.names_its_rank and _sets_apart(values, culprits):
            alike: dict[Value, list[int]] = {}
            for rank, value in values.items():
                alike.setdefault(value, []).append(rank)
            parts = tuple((tuple(ranks), value) for value, ranks in alike.items())
            found.append((variable.in_loop, Difference(variable.name, site, parts)))
    # What a loop assigns differs because the ranks have parted. The rest may be why they did.
    found.sort(key=lambda item: item[0])
    return tuple(difference for _, difference in found[: policy.MOST_SITES])


def _readings(ranks: Iterable[int], job: JobState) -> Iterable[dict[int, tuple[Frame, Variable]]]:
    found: _Readings = {}
    for rank in ranks:
        for scope in job.ranks[rank].scopes if rank in job.ranks else ():
            for variable in scope.variables:
                key = *scope.code, variable.name
                found.setdefault(key, {}).setdefault(rank, (scope.site, variable))
    return found.values()


def _sets_apart(values: dict[int, Value], culprits: frozenset[int]) -> bool:
    own = [value for rank, value in values.items() if rank in culprits]
    others = [value for rank, value in values.items() if rank not in culprits]
    if not own or len(set(others)) != 1 or others[0] in own:
        return False
    if all(type(value) is int and value == rank for rank, value in values.items()):
        return False
    # One other rank cannot show that a loss or a time would otherwise agree.
    return len(others) > 1 or not isinstance(others[0], float)
