"""Frames, call paths, operations and member lists cross the wire once, then go by index."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from gputop_dist.interpret.operations import traits_of
from gputop_dist.model.code import Frame
from gputop_dist.model.collectives import LARGEST_WORLD, Operation
from gputop_dist.model.profile import PARTS, Part, Spot
from gputop_dist.model.stacks import Call, Facts, KernelWait, Stack, Thread
from gputop_dist.sources.wire import schema

if TYPE_CHECKING:
    from gputop_dist.sources.wire.states.schema import Additions

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)
H = TypeVar("H", bound=Hashable)
Runs = tuple[tuple[int, int, int], ...]
_PARTS: dict[str, Part] = {part: part for part in PARTS}
_MOST_POOLED = 200_000
_MOST_MEMBERS = 8 * LARGEST_WORLD


def mirror(value: object, kind: type[T]) -> T:
    """From a model struct to the wire's struct with the same field names, or back."""
    return msgspec.convert(value, kind, from_attributes=True)


def mirroring(kind: type[S]) -> Callable[[object], S]:
    """A faster `mirror`, for a struct that holds no other and whose fields need no check."""
    fields = attrgetter(*kind.__struct_fields__)
    return lambda value: kind(*fields(value))


def retaken(stacks: tuple[Stack, ...], time: float) -> tuple[Stack, ...]:
    return replace(stacks[0], taken_at=time), *stacks[1:]


class OutgoingTables:
    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._paths: dict[tuple[Frame, ...], int] = {}
        self._operations: dict[Operation, int] = {}
        self._spots: dict[Spot, int] = {}
        self._members: dict[Runs, int] = {}
        self._members_by_identity: dict[int, tuple[tuple[int, ...], int]] = {}
        self.begin_message()

    def begin_message(self) -> None:
        self.new_frames: list[schema.Frame] = []
        self.new_paths: list[tuple[int, ...]] = []
        self.new_operations: list[schema.Operation] = []
        self.new_members: list[Runs] = []
        self.new_spots: list[schema.Spot] = []
        self.new_numbered: list[int] = []
        """The operations that close a batch of collectives, which their names do not tell."""

    def path(self, frames: tuple[Frame, ...]) -> int:
        index = self._paths.get(frames)
        if index is None:
            for frame in frames:
                if frame not in self._frames:
                    self._frames[frame] = len(self._frames)
                    self.new_frames.append(mirror(frame, schema.Frame))
            index = self._paths[frames] = len(self._paths)
            self.new_paths.append(tuple(self._frames[frame] for frame in frames))
        return index

    def operation(self, op: Operation) -> int:
        index = self._operations.get(op)
        if index is None:
            index = self._operations[op] = len(self._operations)
            if op.traits.closes_batch and op.traits.is_numbered:
                self.new_numbered.append(index)
            self.new_operations.append(
                schema.Operation(
                    op.group, op.backend, op.op, op.peer, op.shapes, op.dtypes,
                    self.path(op.path), op.from_backward, op.timeout, op.thread,
                )
            )  # fmt: skip
        return index

    def spot(self, spot: Spot) -> int:
        index = self._spots.get(spot)
        if index is None:
            index = self._spots[spot] = len(self._spots)
            inner, path = self.path((spot.inner,) if spot.inner else ()), self.path(spot.path)
            frames = self.path(spot.frames)
            self.new_spots.append(schema.Spot(spot.part, inner, path, spot.is_pause, frames))
        return index

    def members(self, ranks: tuple[int, ...] | None) -> int | None:
        if ranks is None:
            return None
        # Hashing a world of thousands of ranks once for each of them would be quadratic.
        if id(ranks) not in self._members_by_identity:
            runs = _runs(ranks)
            if runs not in self._members:
                self._members[runs] = len(self._members)
                self.new_members.append(runs)
            self._members_by_identity[id(ranks)] = ranks, self._members[runs]
        return self._members_by_identity[id(ranks)][1]

    def stack(self, stack: Stack) -> schema.Stack:
        threads = tuple(
            schema.Thread(
                t.name, t.tid, t.is_main, self.path(t.frames), t.same_since, t.confirmed, t.still,
                t.looping, t.kernel_wait, mirror(t.call, schema.Call) if t.call else None, t.ident,
                mirror(t.facts, schema.Facts) if t.facts else None,
                self.path(t.native_frames) if t.native_frames else None,
            )
            for t in stack.threads
        )  # fmt: skip
        return schema.Stack(
            stack.pid, stack.name, stack.is_worker, stack.taken_at, threads, stack.native
        )


@lru_cache(maxsize=64)
def _runs(ranks: tuple[int, ...]) -> Runs:
    start, runs = 0, []
    while start < len(ranks):
        step = ranks[start + 1] - ranks[start] if start + 1 < len(ranks) else 1
        end = start + 1
        while step and end < len(ranks) and ranks[end] - ranks[end - 1] == step:
            end += 1
        runs.append((ranks[start], end - start, step or 1))
        start = end
    return tuple(runs)


class Pool:
    """Lets the streams of many hosts share one copy of what they have in common."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._members: dict[Runs, tuple[int, ...]] = {}
        self._member_count = 0

    def shared(self, value: H) -> H:
        if len(self._values) > _MOST_POOLED:
            self._values.clear()
        found: H = self._values.setdefault(value, value)
        return found

    def members(self, runs: Runs) -> tuple[int, ...]:
        if runs not in self._members:
            total = self._member_count + sum(count for _, count, _ in runs)
            ends = (first + (count - 1) * step for first, count, step in runs)
            if total > _MOST_MEMBERS or any(not 0 <= end < LARGEST_WORLD for end in ends):
                raise ValueError("absurd groups")
            self._member_count = total
            ranges = (range(first, first + count * step, step) for first, count, step in runs)
            self._members[runs] = tuple(rank for part in ranges for rank in part)
        return self._members[runs]


class IncomingTables:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._frames: list[Frame] = []
        self._paths: list[tuple[Frame, ...]] = []
        self.operations: list[Operation] = []
        self.members: list[tuple[int, ...]] = []
        self.spots: list[Spot] = []

    def extend(self, message: "schema.Message | Additions") -> None:
        shared = self._pool.shared
        self._frames += [shared(mirror(frame, Frame)) for frame in message.frames]
        self._paths += [shared(tuple(self._frames[at] for at in path)) for path in message.paths]
        self.operations += [
            shared(
                Operation(
                    intern(op.group), intern(op.backend), intern(op.op),
                    traits_of(op.backend, op.op), op.peer, shared(op.shapes), shared(op.dtypes),
                    self._paths[op.path], op.from_backward, op.timeout, op.thread,
                )
            )
            for op in message.operations
        ]  # fmt: skip
        self.members += map(self._pool.members, message.members)
        self.spots += [shared(self._spot(spot)) for spot in message.spots]

    def _spot(self, spot: schema.Spot) -> Spot:
        inner, path, frames = (self._paths[at] for at in (spot.inner, spot.path, spot.frames))
        return Spot(_PARTS[spot.part], inner[0] if inner else None, path, spot.is_pause, frames)

    def stack(self, stack: schema.Stack, offset: float) -> Stack:
        threads = tuple([self._thread(thread, offset) for thread in stack.threads])
        name, taken_at = intern(stack.name), stack.taken_at + offset
        return Stack(stack.pid, name, stack.is_worker, taken_at, threads, stack.native)

    def _thread(self, t: schema.Thread, offset: float) -> Thread:
        return Thread(
            intern(t.name), t.tid, t.is_main, self._paths[t.path], t.same_since + offset,
            t.confirmed, t.still, t.looping, cast(KernelWait, intern(t.kernel_wait)),
            mirror(t.call, Call) if t.call else None, t.ident,
            _facts(t.facts, offset) if t.facts else None,
            () if t.native_path is None else self._paths[t.native_path],
        )  # fmt: skip


def _facts(sent: schema.Facts, offset: float) -> Facts:
    facts = mirror(sent, Facts)
    if not offset:
        return facts
    return replace(
        facts,
        started_at=facts.started_at and facts.started_at + offset,
        pinned_since=facts.pinned_since + offset,
        changed_at=facts.changed_at + offset,
        advanced_at=facts.advanced_at and facts.advanced_at + offset,
    )
