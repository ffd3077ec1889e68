"""Jobs that advance, jobs that only work, and jobs of which too little has been seen."""

from gputop_dist.model import findings
from gputop_dist.model import verdict as grounds
from gputop_dist.model.code import Value
from gputop_dist.model.faults import Workers
from gputop_dist.model.view import Explanation
from gputop_dist.model.wording import duration, named, sentence
from gputop_dist.model.work import WorkKind
from gputop_dist.report.explain.blocked import being_stuck, child_name, handling
from gputop_dist.report.explain.phrases import ALL_NODES_STEP, LOST_HOST_STEP, at

DOING: dict[WorkKind, str] = {
    "collectives": "working",
    "model": "running the model",
    "cpu": "computing",
    "io": "reading or writing",
    "gpu": "computing on the GPU",
    "child": "running a child process",
    "compile": "compiling",
    "loop": "working through a loop",
}
_NO_STEP = "No collective has finished, and no forward pass, backward pass or step was seen to run."
_WATCH_STEP = "`gputop-dist attach --once` watches until the job either advances or counts as hung."
_MOST_HOSTS = 3


def doing(workers: Workers) -> str:
    ranks, work = workers.ranks, workers.work
    child = work.child if work.child and work.child.pid else None
    what = f"running child process {child_name(child)}" if child else DOING[work.kind]
    what += at(workers.site)
    if workers.exception:
        what += f", {handling(workers.exception)},"
    if len(ranks) > 1 and (child or not workers.is_shared):
        return f"{named(ranks)} are working, and rank {ranks[0]} is {what}"
    return f"{named(ranks, 'is', 'are')} {what}"


def value_text(value: Value) -> str:
    return str(list(value) if isinstance(value, tuple) else value)


def _changes(workers: Workers) -> list[str]:
    return [
        f"On rank {workers.ranks[0]}, `{change.name}` has gone from {value_text(change.before)} "
        f"to {value_text(change.now)}."
        for change in workers.work.changes
    ]


def advancing(job: grounds.Advancing) -> Explanation:
    summary = f"{named(job.seen, 'is', 'are')} running"
    if hidden := (*job.unseen, *job.blind):
        summary += f"; {named(hidden, 'is', 'are')} out of sight"
    if isinstance(job, grounds.AdvancingInPart):
        summary += ", and no recent collective shows that they advance"
    return Explanation(sentence(summary), next_steps=(ALL_NODES_STEP,) if job.unseen else ())


def hosts_lost(lost: grounds.HostsLost) -> Explanation:
    first, *others = (f"{host.name} {host.problem}" for host in lost.hosts[:_MOST_HOSTS])
    who = named(lost.ranks, "is", "are") if lost.ranks else "a part of the job is"
    summary = sentence(f"{who} out of sight: {first}")
    return Explanation(summary, tuple(f"{other}." for other in others), (LOST_HOST_STEP,))


def not_yet_seen(job: grounds.NotYetSeen, suspicion: Explanation | None) -> Explanation:
    summary = (
        f"In {duration(job.watched)} of watching, too little was seen to tell if the job advances."
    )
    evidence = (f"So far: {suspicion.summary}",) if suspicion else ()
    return Explanation(summary, evidence, (_WATCH_STEP,))


def only_working(job: grounds.OnlyWorking) -> Explanation:
    if job.workers is None:
        summary = "the job does not advance, and its ranks were working until a moment ago"
        return Explanation(sentence(summary), (_NO_STEP,))
    summary = f"{doing(job.workers).rstrip(',')}, but the job does not advance"
    evidence = _NO_STEP, *_changes(job.workers)
    return Explanation(sentence(summary), evidence)


def awaiting_signal(job: grounds.AwaitingSignal) -> Explanation:
    evidence = "A wait on a store, a file or a file lock is taken to be for a rank that works."
    summary = f"{doing(job.workers)} while {being_stuck(job.stuck)}"
    return Explanation(sentence(summary), (evidence, *_changes(job.workers)))


def time_without_advance(found: findings.NoAdvance) -> str:
    return f"The job has not been seen to advance for {duration(found.seconds)}."


def no_advance(found: findings.NoAdvance) -> str:
    parts = [time_without_advance(found)]
    if found.workers:
        parts += [sentence(doing(found.workers).rstrip(",")), *_changes(found.workers)]
    elif found.stuck:
        parts.append(sentence(being_stuck(found.stuck)))
    return " ".join(parts)


def left_behind(found: findings.LeftBehind) -> str:
    return (
        f"The others have gone on alone for {duration(found.seconds)}: {being_stuck(found.stuck)}."
    )
