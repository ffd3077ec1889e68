"""The verdict on a job in which ranks have ended."""

import signal
from collections.abc import Sequence

from msgspec.structs import replace

from gputop_dist.diagnosis.bystanders import Death, first_to_go
from gputop_dist.diagnosis.fault import at
from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.code import site_of
from gputop_dist.model.snapshot import Exit
from gputop_dist.model.verdict import Verdict
from gputop_dist.model.wording import duration, ending, named, sentence, size

_STEPS = {
    -signal.SIGKILL: "Look for who sent it: a scheduler's limit, a launcher, or a line in `dmesg`.",
    -signal.SIGSEGV: "Rerun with PYTHONFAULTHANDLER=1 to get the line of the crash.",
    -signal.SIGBUS: "A bus error usually means that /dev/shm is full: make it larger.",
    0: "Give every rank the same number of steps, and meet at a barrier before exit.",
}
_OOM_STEP = "Use less host memory (fewer loader workers, no growing lists), or raise the limit."


def ending_of(scene: Scene, last_wait: Verdict | None, last_wait_at: float) -> Verdict | None:
    """`last_wait` is what held the job up at the last look before any death, however briefly."""
    job = scene.snapshot.job
    deaths = [Death(view, view.sample.exit) for view in scene.ranks.values() if view.sample.exit]
    deaths.sort(key=lambda death: death.exit.time)
    bad = [death for death in deaths if death.exit.code != 0]
    if not any(death.exit.code for death in bad) and not (job.ended and job.exit_code):
        if not job.ended:
            return None
        if job.exit_code is None and (bad or not deaths):
            return Verdict("unknown", "The job has ended, and its exit status could not be read.")
        return Verdict("finished", "The job has finished.")
    if not bad:
        summary = f"{job.launcher} {ending(job.exit_code)}"
        summary += ", after its ranks had finished" if deaths else " before it started a rank"
        steps = ("Read the launcher's output.",)
        return Verdict("failed", sentence(summary), "died", next_steps=steps)
    own = [death for death in bad if not death.is_bystander]
    if own and _timed_out(own[0], last_wait, last_wait_at):
        return _timeout(own[0], last_wait)
    if own and own[0].says_wrong_size:
        return _wrong_size(own[0], last_wait)
    verdict = _died(deaths, bad, own, scene)
    if last_wait is not None and last_wait.status == "hung":
        hang = f"The job was hung before that. {last_wait.summary}"
        return replace(verdict, evidence=(*verdict.evidence, hang))
    return verdict


def _timed_out(first: Death, last_wait: Verdict | None, last_wait_at: float) -> bool:
    if first.exit.exception:
        return first.says_timed_out
    if last_wait is None or last_wait.timeout_in is None:
        return False
    due = first.exit.time >= last_wait_at + last_wait.timeout_in
    return due and first.exit.code in (1, -signal.SIGABRT, None)


def _timeout(first: Death, hang: Verdict | None) -> Verdict:
    victim = f"Rank {first.view.rank} gave up first, which makes it a victim and not the cause."
    evidence = (victim, *filter(None, [first.exit.exception]))
    if hang is None:
        step = "Watch the next run with `gputop-dist run`, or replay PyTorch's dumps."
        summary = "torch's timeout ended a hang that was not seen."
        return Verdict(
            "failed", summary, "timeout", (), first.exit.time, evidence=evidence, next_steps=(step,)
        )
    return replace(
        hang,
        status="failed",
        kind="timeout",
        summary=f"torch's timeout ended the job: {hang.summary[0].lower()}{hang.summary[1:]}",
        timeout_in=None,
        evidence=(*hang.evidence, *evidence),
    )


def _wrong_size(first: Death, wait: Verdict | None) -> Verdict:
    """gloo aborts the rank that receives too much, which need not be the one that is wrong."""
    seen = wait if wait and wait.sides else None
    summary = f"Rank {first.view.rank} ended because the ranks' tensors or calls did not match."
    return Verdict(
        "failed",
        f"{summary} {seen.summary if seen else 'It is only the one that noticed.'}",
        "died",
        seen.ranks if seen else (),
        first.exit.time,
        sites=seen.sites if seen else (),
        evidence=tuple(filter(None, [first.exit.exception])),
        next_steps=("Rerun with TORCH_DISTRIBUTED_DEBUG=DETAIL, which prints each rank's shapes.",),
    )


def _without_a_first(bad: list[Death], scene: Scene) -> Verdict:
    view, exit = bad[0]
    summary = f"rank {view.rank} {ending(exit.code)}"
    if len(bad) > 1:
        summary = f"{named(death.view.rank for death in bad)} ended together, and {summary}"
    step = "The job was ended from outside: check the scheduler, and who sent the signal."
    if scene.unseen or any(death.lost_a_peer for death in bad):
        summary += "; the cause may be on a rank that is out of sight" if scene.unseen else ""
        step = "These are bystanders. Look for the first error on the other ranks or nodes."
    evidence = tuple(filter(None, [exit.exception]))
    return Verdict(
        "failed", sentence(summary), "died", (), exit.time, evidence=evidence, next_steps=(step,)
    )


def _died(deaths: list[Death], bad: list[Death], own: list[Death], scene: Scene) -> Verdict:
    first = first_to_go(deaths, bad, own)
    # A rank that fails with no word of why may only have lost a peer that we cannot see.
    if not first or (scene.unseen and first[0].is_unexplained):
        return _without_a_first(bad, scene)
    view, exit = first[0]
    ranks = tuple(sorted(death.view.rank for death in first))
    same_way = len({(death.exit.code, death.exit.exception) for death in first}) == 1
    # Ranks that end in the same instant with no word of why may be one cause and its bystanders.
    sure = len(first) == 1 or (same_way and (exit.code == 0 or bool(exit.exception)))
    summary = f"rank {view.rank} {_how(exit)}"
    if len(first) > 1:
        summary = f"{named(ranks)} ended at about the same time: {summary}"
    others = {death.view.rank for death in deaths}.difference(ranks)
    evidence = [*_last_seen(view, exit), *_memory(view, scene)]
    if others:
        evidence.append(sentence(f"{named(others)} ended in the wake of that"))
    step = _OOM_STEP if exit.oom_killed else _STEPS.get(exit.code if exit.code is not None else 1)
    # A stack from before its last collective says nothing of where it ended.
    history = view.ledger.history
    sites = view.location, history[-1].operation.site if history else None
    return Verdict(
        "failed",
        sentence(summary),
        "died",
        ranks if sure else (),
        exit.time,
        sites=tuple(dict.fromkeys(filter(None, sites))),
        evidence=tuple(evidence),
        next_steps=(
            step or f"Read the output of rank {view.rank}: the others' errors follow from it.",
        ),
    )


def _how(exit: Exit) -> str:
    if exit.oom_killed:
        return "was killed by the OOM killer (SIGKILL): host memory ran out"
    if exit.code == 0:
        return "exited with status 0 while the others still needed it"
    return f"{ending(exit.code)}: {exit.exception}" if exit.exception else ending(exit.code)


def _last_seen(view: RankView, exit: Exit) -> Sequence[str]:
    sample, lines = view.sample, []
    before = duration(exit.time - sample.seen_at)
    if view.ledger.history:
        entry = view.ledger.history[-1]
        call = f"{entry.operation.op} #{entry.seq}{at(entry.operation.site)}"
        lines.append(f"Its last collective, as seen {before} before its end, was {call}.")
    stack, main = sample.stack, sample.main_thread
    if stack and main and main.confirmed and (site := site_of(main.frames)):
        age = duration(exit.time - stack.taken_at)
        lines.append(f"Its last stack, taken {age} before its end, was at {site.place}.")
    if exit.oom_killed is False:
        lines.append("The OOM killer ended no process in its cgroup.")
    return lines


def _memory(view: RankView, scene: Scene) -> Sequence[str]:
    sample, host = view.sample, scene.hosts.get(view.sample.host)
    if sample.memory is None:
        return []
    text = f"It held {size(sample.memory)}"
    if sample.workers_memory:
        text += f", and its workers {size(sample.workers_memory)}"
    if host and host.memory_limit:
        text += f"; the {host.memory_scope}'s limit is {size(host.memory_limit)}"
    return [f"{text}."]
