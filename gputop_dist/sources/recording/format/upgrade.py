"""Brings what earlier releases recorded up to date as it is read. No other code knows of them.

Up to 78c2551, text was kept with its secrets. 2634db2 wrote an exception without its chain, and a
flag after each frame's text, which is skipped: a new field of `schema.Frame` has to allow for it.
"""

from msgspec.structs import replace

from gputop_dist.model.secrets.masking import masked
from gputop_dist.model.secrets.names import is_password
from gputop_dist.sources.recording.format import schema


def upgraded(message: schema.Message) -> schema.Message:
    job, gaps = message.job, message.unavailable
    if job:
        stack = job.launcher_stack and _stack(job.launcher_stack)
        job = replace(job, script=masked(job.script), launcher_stack=stack)
    return replace(
        message,
        frames=list(map(_frame, message.frames)),
        job=job,
        hosts=tuple(
            replace(h, problem=masked(h.problem)) if h.problem else h for h in message.hosts
        ),
        unavailable=gaps and tuple(replace(gap, reason=masked(gap.reason)) for gap in gaps),
        ranks=[_rank(r) if r.standing or r.stacks or r.settings else r for r in message.ranks],
    )


def _frame(frame: schema.Frame) -> schema.Frame:
    return replace(frame, text=masked(frame.text, is_source=True)) if frame.text else frame


def _rank(rank: schema.Rank) -> schema.Rank:
    standing, stacks, settings = rank.standing, rank.stacks, rank.settings
    if standing and standing.exit:
        standing = replace(standing, exit=_exit(standing.exit))
    return replace(
        rank,
        standing=standing,
        stacks=stacks and tuple(map(_stack, stacks)),
        settings=settings and tuple((name, masked(value)) for name, value in settings),
    )


def _exit(exit: schema.Exit) -> schema.Exit:
    raised = exit.chain or ((schema.Raised(exit.exception, None, None),) if exit.exception else ())
    chain = (
        schema.Raised(
            masked(r.text), r.innermost and _frame(r.innermost), r.site and _frame(r.site)
        )
        for r in raised
    )
    return replace(exit, notice=exit.notice and masked(exit.notice), chain=tuple(chain))


def _stack(stack: schema.Stack) -> schema.Stack:
    threads = (
        replace(thread, name=masked(thread.name), facts=thread.facts and _facts(thread.facts))
        for thread in stack.threads
    )
    return replace(stack, threads=tuple(threads))


def _facts(facts: schema.Facts) -> schema.Facts:
    if handled := facts.exception:
        site = handled.site and _frame(handled.site)
        handled = schema.Handled(handled.type, masked(handled.message), site)
    scopes = (
        schema.Scope(_frame(s.site), tuple(v for v in s.variables if not is_password(v.name)))
        for s in facts.scopes
    )
    ended_thread = masked(facts.ended_thread)
    return replace(facts, exception=handled, scopes=tuple(scopes), ended_thread=ended_thread)
