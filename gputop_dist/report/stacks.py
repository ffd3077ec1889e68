"""Stacks merged across ranks into a tree, with the user's frames standing out."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gputop_dist.interpret.owners import is_users, site_of
from gputop_dist.model.code import Frame
from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View
from gputop_dist.model.wording import duration, named, rank_list
from gputop_dist.report.spans import Line, cell_width, fit_line, line_width

_MOST_STACKS, _MOST_NATIVE = 100, 2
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


class _Section:
    def __init__(self) -> None:
        self.stacks: dict[object, tuple[tuple[Frame, ...], list[int]]] = {}
        """By the identity of the frames: equal stacks of a large job are one object."""
        self.oldest, self.newest = float("inf"), 0.0

    def has_any(self, places: set[Frame | None]) -> bool:
        return any(not places.isdisjoint(frames) for frames, _ in self.stacks.values())


def stack_tree(
    view: View, width: int, unfold: bool = False, only: Collection[int] | None = None
) -> list[Line]:
    """`unfold` shows library frames, and the threads that are in nothing else."""
    samples = [s for s in view.snapshot.ranks if only is None or s.rank in only]
    suspects, lines = view.verdict.suspects, []
    # The training thread comes first, as it is the one that a rank's place is from.
    places = {status.location for status in view.assessment.statuses.values()}
    sections = sorted(_sections(samples, unfold).items(), key=lambda s: not s[1].has_any(places))
    for title, section in sections:
        ages = [duration(view.snapshot.time - t) for t in (section.newest, section.oldest)]
        age = ages[1] if section.newest - section.oldest < 1 else " to ".join(ages)
        lines.append([(title, "head"), (f"  taken {age} ago", "dim")])
        lines += _aligned(list(_branches(_tree(section, suspects, unfold), "", suspects)), width)
    if without := [sample.rank for sample in samples if sample.stack is None]:
        lines.append([(f"No stack of {named(without)}.", "dim")])
    return lines


def side_by_side(view: View, width: int, unfold: bool, chosen: Collection[int]) -> list[Line]:
    """The stacks of `chosen` beside the commonest stack of the rest."""
    alike: dict[object, list[int]] = {}
    for rank, status in view.assessment.statuses.items():
        if rank not in chosen:
            alike.setdefault(status.location, []).append(rank)
    majority = max(alike.values(), key=len, default=None)
    if majority is None:
        return stack_tree(view, width, unfold)
    half = (width - 3) // 2
    columns = [
        [[(named(ranks).capitalize(), style)], *stack_tree(view, half, unfold, frozenset(ranks))]
        for ranks, style in (
            (chosen, "bad" if view.verdict.suspects else "bold"),
            (majority, "bold"),
        )
    ]
    return [
        [*fit_line(left or [], half), (" │ ", "dim"), *(right or [])]
        for left, right in itertools.zip_longest(*columns)
    ]


def _sections(samples: Sequence[RankSample], unfold: bool) -> dict[str, _Section]:
    sections: dict[str, _Section] = {_MAIN: _Section()}
    telling: dict[int, bool] = {}
    for sample in samples:
        for stack in sample.stacks:
            for thread in stack.threads:
                key, native = id(thread.frames), () if stack.native else thread.native_frames
                if thread.is_main and not stack.is_worker:
                    title = _MAIN if thread.confirmed or stack.native else _TORN
                else:
                    if key not in telling:
                        telling[key] = unfold or any(map(is_users, thread.frames))
                    if not telling[key] and not (thread.is_main and stack.is_worker):
                        continue
                    title = f"Thread {_NUMBERING.sub('', thread.name)}".rstrip()
                    if stack.is_worker:
                        title = f"Worker {stack.name}" + ("" if thread.is_main else f", {title}")
                section = sections.get(title) or sections.setdefault(title, _Section())
                if (key, native) not in section.stacks:
                    section.stacks[key, native] = (*native, *thread.frames), []
                section.stacks[key, native][1].append(sample.rank)
                if stack.taken_at < section.oldest:
                    section.oldest = stack.taken_at
                if stack.taken_at > section.newest:
                    section.newest = stack.taken_at
    return {title: section for title, section in sections.items() if section.stacks}


def _steps(frames: Sequence[Frame], unfold: bool) -> Iterator[Step]:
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


def _tree(section: _Section, suspects: frozenset[int], unfold: bool) -> _Node:
    stacks = sorted(section.stacks.values(), key=lambda s: (suspects.isdisjoint(s[1]), -len(s[1])))
    root = _Node()
    for frames, ranks in stacks[:_MOST_STACKS]:
        node = root
        for step in _steps(frames, unfold) if frames else [Folded("", 0)]:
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
    widest = max((sum(cell_width(text) for text, _ in line) for line, _ in halves), default=0)
    room = max(1, min(widest, width - labels - 2))
    return [[*fit_line(line, room), ("  ", ""), *label] for line, label in halves]
