"""Stacks merged across ranks into a tree, with the user's frames standing out."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gputop_dist.model.code import Frame
from gputop_dist.model.owners import is_users, site_of
from gputop_dist.model.stacks import Stack, Thread
from gputop_dist.model.unavailable import refusal_among
from gputop_dist.model.view import View
from gputop_dist.model.wording import duration, named, rank_list
from gputop_dist.report.explain.phrases import gap_text
from gputop_dist.report.memo import once_a_view
from gputop_dist.report.spans import Line, fit_line, line_width, wrap

_MOST_STACKS, _MOST_NATIVE = 100, 2
_AGE_BOUNDS = 2, 10, 30
_RUNTIMES = "/libc.so", "/libc-", "/libpthread", "/libstdc++"
_MAIN, _TORN = "Main thread", "Main thread, running, so perhaps torn"
_NUMBERING = re.compile(r"^Thread-\d+ ?|-\d+")


class Folded(NamedTuple):
    """Library frames in a row."""

    entry: str
    length: int


Step = Frame | Folded


class _Node:
    def __init__(self) -> None:
        self.ranks: list[int] = []
        self.children: dict[Step, _Node] = {}


class _Alike(NamedTuple):
    """Threads of one name with the same frames."""

    thread: Thread
    stack: Stack
    ranks: list[int]
    times: list[float]

    @property
    def frames(self) -> tuple[Frame, ...]:
        return _frames_of(self.stack, self.thread)


def stack_tree(
    view: View, width: int, unfold: bool = False, only: Collection[int] | None = None
) -> list[Line]:
    """`unfold` shows library frames, and the threads that are in nothing else."""
    suspects, lines, places = view.verdict.suspects, [], _by_location(view).keys()
    # The training thread comes first, as it is the one that a rank's place is from.
    sections = sorted(
        _sections(view, unfold, only).items(),
        key=lambda section: all(places.isdisjoint(alike.frames) for alike in section[1]),
    )
    for title, section in sections:
        newest, oldest = max(max(a.times) for a in section), min(min(a.times) for a in section)
        age = _age(view.snapshot.time - newest, view.snapshot.time - oldest)
        lines.append(
            [(title, "head"), (f"  taken {age}" * view.snapshot.coverage.over_time, "dim")]
        )
        lines += _aligned(list(_branches(_tree(section, suspects, unfold), "", suspects)), width)
    if without := [rank for rank in _threads(view)[1] if only is None or rank in only]:
        lines.append([(f"No stack of {named(without)}.", "dim")])
        if refusal := refusal_among(view.snapshot.unavailable):
            lines += wrap(gap_text(refusal), width, "dim")
    return lines


def side_by_side(view: View, width: int, unfold: bool, chosen: frozenset[int]) -> list[Line]:
    """The stacks of `chosen` beside the commonest stack of the rest."""
    rests = (frozenset(ranks) - chosen for ranks in _by_location(view).values())
    majority = max(rests, key=len, default=None)
    if not majority:
        return stack_tree(view, width, unfold)
    half = (width - 3) // 2
    columns = [
        [[(named(ranks).capitalize(), style)], *stack_tree(view, half, unfold, ranks)]
        for ranks, style in (
            (chosen, "bad" if view.verdict.suspects else "bold"),
            (majority, "bold"),
        )
    ]
    return [
        [*fit_line(left or [], half), (" │ ", "dim"), *fit_line(right or [], half)]
        for left, right in itertools.zip_longest(*columns)
    ]


def _age(least: float, most: float) -> str:
    """Coarse while they are recent, so that the screen need not be painted for it."""
    if bound := next((bound for bound in _AGE_BOUNDS if most < bound), None):
        return f"within {bound}s"
    return f"{duration(least)} to " * (most - least >= 1) + f"{duration(most)} ago"


def _frames_of(stack: Stack, thread: Thread) -> tuple[Frame, ...]:
    return thread.frames if stack.native else (*thread.native_frames, *thread.frames)


def gather_stacks(view: View) -> None:
    """Goes through every rank now, so that a tree is quick to draw later."""
    _threads(view)
    _by_location(view)


def frame_lines(stack: Stack, thread: Thread, unfold: bool) -> list[Line]:
    """One thread's, the outermost first."""
    return [_step_text(step) for step in _steps(_frames_of(stack, thread), unfold)]


@once_a_view
def _by_location(view: View) -> dict[Frame | None, list[int]]:
    found: defaultdict[Frame | None, list[int]] = defaultdict(list)
    for rank, status in view.assessment.statuses.items():
        found[status.location].append(rank)
    return found


@once_a_view
def _threads(view: View) -> tuple[list[_Alike], list[int]]:
    """All that were read, and the ranks that have no stack of their own."""
    found: dict[object, _Alike] = {}
    without = []
    for sample in view.snapshot.ranks:
        has_own = False
        for stack in sample.stacks:
            has_own = has_own or not stack.is_worker
            kind = stack.is_worker and (stack.name,), stack.native
            for t in stack.threads:
                # Equal stacks of a large job are one object.
                key = id(t.frames), t.native_frames, t.name, t.is_main, t.confirmed, kind
                alike = found.get(key) or found.setdefault(key, _Alike(t, stack, [], []))
                alike.ranks.append(sample.rank)
                alike.times.append(stack.taken_at)
        if not has_own:
            without.append(sample.rank)
    return list(found.values()), without


def _sections(view: View, unfold: bool, only: Collection[int] | None) -> dict[str, list[_Alike]]:
    sections: dict[str, list[_Alike]] = {_MAIN: []}
    for alike in _threads(view)[0]:
        thread, stack, ranks, times = alike
        if thread.is_main and not stack.is_worker:
            title = _MAIN if thread.confirmed or stack.native else _TORN
        elif unfold or thread.is_main or any(map(is_users, thread.frames)):
            title = f"Thread {_NUMBERING.sub('', thread.name)}".rstrip()
            if stack.is_worker:
                title = f"Worker {stack.name}" + ("" if thread.is_main else f", {title}")
        else:
            continue
        if only is not None:
            kept = list(map(only.__contains__, ranks))
            ranks, times = [*itertools.compress(ranks, kept)], [*itertools.compress(times, kept)]
        if ranks:
            sections.setdefault(title, []).append(_Alike(thread, stack, ranks, times))
    return {title: section for title, section in sections.items() if section}


def _steps(frames: Sequence[Frame], unfold: bool) -> Iterator[Step]:
    if not frames:
        yield Folded("", 0)
        return
    site = site_of([frame for frame in frames if frame.line])
    below = itertools.takewhile(lambda frame: not frame.line, frames)
    telling = itertools.dropwhile(_is_runtime, below)
    native = list(itertools.takewhile(lambda frame: not _is_runtime(frame), telling))[:_MOST_NATIVE]
    if native and not unfold:
        frames = frames[frames.index(native[0]) :]
    runs = itertools.groupby(
        reversed(frames), lambda f: unfold or is_users(f) or f is site or f in native
    )
    for shown, run in runs:
        if shown:
            yield from run
        else:
            names = [frame.function for frame in run]
            public = (name for name in names if name[:1] not in "_<" and name != "wrapper")
            yield Folded(next(public, names[0]), len(names))


def _is_runtime(frame: Frame) -> bool:
    """These say only how a thread came to sleep, and not why."""
    return frame.function.startswith("std::") or any(name in frame.file for name in _RUNTIMES)


def _tree(section: list[_Alike], suspects: frozenset[int], unfold: bool) -> _Node:
    stacks = sorted(
        section, key=lambda alike: (suspects.isdisjoint(alike.ranks), -len(alike.ranks))
    )
    root = _Node()
    for frames, ranks in ((alike.frames, alike.ranks) for alike in stacks[:_MOST_STACKS]):
        node = root
        for step in _steps(frames, unfold):
            node = node.children.get(step) or node.children.setdefault(step, _Node())
            node.ranks += ranks
    return root


def _branches(node: _Node, indent: str, suspects: frozenset[int]) -> Iterator[tuple[Line, Line]]:
    """Each line's two halves. The tree steps in only where stacks part."""
    children = sorted(node.children.items(), key=lambda item: -len(item[1].ranks))
    for at, (step, child) in enumerate(children):
        first, rest = ("└─ ", "   ") if at == len(children) - 1 else ("├─ ", "│  ")
        if len(children) == 1:
            first = rest = ""
        guilty = suspects.issuperset(child.ranks)
        label = [(rank_list(child.ranks, most=4), "bad" if guilty else "accent")]
        yield (
            [(indent + first, "dim"), *_step_text(step)],
            [("▶ ", "bad"), *label] if guilty else label,
        )
        while len(child.children) == 1:
            ((step, below),) = child.children.items()
            same = len(below.ranks) == len(child.ranks)
            label = [] if same else [(rank_list(below.ranks, most=4), "accent")]
            yield [(indent + rest, "dim"), *_step_text(step)], label
            child = below
        yield from _branches(child, indent + rest, suspects)


def _step_text(step: Step) -> Line:
    if isinstance(step, Folded) and not step.length:
        return [("no Python frame, as while the interpreter shuts down", "dim")]
    if isinstance(step, Folded):
        return [(f"… {step.entry} ({step.length} library frame{'s' * (step.length > 1)})", "dim")]
    own = is_users(step)
    head = [(step.place, "user" if own else "dim"), (f" {step.function}", "" if own else "dim")]
    return [*head, (f"  {step.text}", "bold" if own else "dim")] if step.text else head


def _aligned(halves: list[tuple[Line, Line]], width: int) -> list[Line]:
    labels = max((line_width(label) for _, label in halves), default=0)
    widest = max((line_width(line) for line, _ in halves), default=0)
    room = max(1, min(widest, width - labels - 2))
    return [[*fit_line(line, room), ("  ", ""), *label] for line, label in halves]
