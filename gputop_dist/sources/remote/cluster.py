"""The source of snapshots for a job on many hosts."""

import selectors
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from gputop_dist.errors import UserError
from gputop_dist.model.snapshot import Job, Snapshot
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.endings import ended, over
from gputop_dist.sources.remote.merge import Part, merge
from gputop_dist.sources.remote.node import Node, Shared
from gputop_dist.sources.remote.succession import Succession
from gputop_dist.sources.remote.transport import Transport, Trouble
from gputop_dist.sources.wire.tables import Pool

_DEADLINE = 1.0
_PATIENT_DEADLINE = 6.0
_STRAGGLER_SECONDS = 3.0
# A container that is going to be restarted ends within this of its launcher.
_LINGER_SECONDS = 10.0
_EAGER_LISTING, _RARE_LISTING = 2.0, 30.0
LARGEST_SMALL_JOB = 256
_NO_PART = Trouble("runs no part of this job", "check the list of hosts, and that node's launcher")
_NO_PART_YET = Trouble("runs no part of this job yet", "wait, or read its log")
_Parts = dict[str, list[tuple[Node, protocol.Candidate]]]


class Choice(NamedTuple):
    key: str
    description: str


class Cluster:
    def __init__(self, transport: Transport, remote_command: str | None, interval: float) -> None:
        self._transport = transport
        self._shared = Shared(transport, remote_command, selectors.DefaultSelector(), Pool())
        self._nodes: dict[tuple[str, str], Node] = {}
        self._succession = Succession()
        self._interval = interval
        self._key: str | None = None
        self._other_keys: set[str] = set()
        self._stacks: str | None = None
        self._focus: frozenset[int] = frozenset()
        self._world_size = 8 * len(transport.machines())
        self._sampled = self._profiles = self._is_whole = False
        self._running_at = time.monotonic()

    def find_jobs(self, may_wait: bool) -> list[Choice]:
        """Waits for every node, but not long for the last ones once some job has been found.

        With `may_wait`, a scheduler's job that has no rank yet gives no choice, and no error.
        """
        self._follow_machines()
        nodes, heard, heard_at = self._nodes.values(), 0, time.monotonic()
        while any(node.is_untried or node.is_connecting for node in nodes):
            self._connect(only_untried=True)
            self._pump(0.1, lambda: not any(node.is_connecting for node in nodes))
            answered = sum(node.candidates is not None for node in nodes)
            if answered != heard:
                heard, heard_at = answered, time.monotonic()
            found = any(node.candidates for node in nodes)
            if found and time.monotonic() - heard_at > _STRAGGLER_SECONDS:
                break
        parts: _Parts = {}
        for node in nodes:
            for candidate in node.candidates or ():
                parts.setdefault(candidate.key, []).append((node, candidate))
        if not parts and not (may_wait and self._is_yet_to_start()):
            raise self._no_job()
        if self._transport.is_scheduled:
            parts = _joined(parts)
        self._other_keys = set(parts)
        return [
            Choice(key, f"{own[0][1].description} on {own[0][0].name}" + _others(len(own) - 1))
            for key, own in parts.items()
        ]

    def choose(self, key: str) -> None:
        self._key = key
        self._other_keys.discard(key)

    def request_stacks(self, native: bool = False) -> None:
        self._stacks = "native" if native else "python"

    def request_history(self, ranks: frozenset[int]) -> None:
        self._focus = ranks

    def request_profile(self) -> None:
        self._profiles = True

    def sample(self) -> Snapshot:
        stacks, self._stacks = self._stacks, None
        patient, self._sampled = bool(stacks) or not self._sampled, True
        self._pump(0, lambda: False)
        # The outcome is set after the hosts' endings, so it is read before them.
        outcome = self._transport.outcome
        self._follow_machines()
        self._connect(only_untried=False)
        brief, focus = self._world_size > LARGEST_SMALL_JOB, tuple(sorted(self._focus))
        request, awaited = protocol.Sample(False, brief, focus, stacks, self._profiles), []
        for node in self._nodes.values():
            if node.candidates is not None and not (node.is_attached or node.is_awaited):
                self._attach(node)
            if node.is_attached and not node.is_awaited:
                node.ask(request)
                awaited.append(node)
            elif node.is_connecting and not node.is_slow:
                awaited.append(node)  # Each of its several steps would else take a whole interval.

        def all_answered() -> bool:
            while awaited and not awaited[-1].is_awaited:
                awaited.pop()
            return not awaited

        self._pump(_PATIENT_DEADLINE if patient else _DEADLINE, all_answered)
        snapshot = merge(self._parts(), time.time())
        job = replace(snapshot.job, name=self._transport.job_name, attempt=self._succession.attempt)
        job = over(job, outcome) if outcome else self._end(job)
        self._world_size = job.world_size or self._world_size
        self._is_whole = sum(not rank.exit for rank in snapshot.ranks) == job.world_size
        return replace(snapshot, job=job)

    def close(self) -> None:
        for node in self._nodes.values():
            node.hang_up()
        deadline = time.monotonic() + 1.0
        for node in self._nodes.values():
            node.close(max(0.0, deadline - time.monotonic()))
        self._transport.close()
        self._shared.selector.close()

    def _follow_machines(self) -> None:
        for machine in self._transport.machines():
            key = machine.name, machine.life
            node = self._nodes.get(key)
            if node is None and not machine.ending:
                self._nodes[key] = Node(machine, self._shared)
            elif node and not node.machine.ending:
                node.machine = machine
                if machine.ending:
                    node.close(0)
                    when = node.lost_at or time.time()
                    node.snapshot = node.snapshot and ended(node.snapshot, machine.ending, when)

    def _parts(self) -> list[Part]:
        nodes = list(self._nodes.values())
        parts = self._succession.current(
            [Part(n.name, n.snapshot, n.trouble, n.clock_error, n.machine.life) for n in nodes]
        )
        shown = []
        for node, part in zip(nodes, parts, strict=True):
            if node.machine.ending and not (part.snapshot and part.snapshot.ranks):
                del self._nodes[node.name, node.machine.life]
            # A launcher's pod, or Ray's head, is not missed while every rank is in sight.
            elif not (self._transport.is_scheduled and self._is_whole and node.snapshot is None):
                shown.append(part)
        return shown

    def _end(self, job: Job) -> Job:
        """Where hosts are replaced, their readers can tell only of an end that they outlive."""
        if not self._transport.replaces_hosts:
            return job
        read = [node for node in self._nodes.values() if node.snapshot]
        have_outlived = any(node.is_attached for node in read) and all(
            node.is_attached or (node.machine.ending and node.machine.ending.code == 0)
            for node in read
        )
        if not (job.ended and have_outlived):
            self._running_at = time.monotonic()
        has_ended = time.monotonic() - self._running_at > _LINGER_SECONDS
        return replace(job, ended=has_ended, exit_code=job.exit_code if has_ended else None)

    def _attach(self, node: Node) -> None:
        candidates = node.candidates or []
        # An elastic restart can change the job's address, but not its launcher.
        found = [
            c for c in candidates if c.key == self._key or (node.part and c.pid == node.part.pid)
        ]
        if not found and self._transport.is_scheduled and not self._is_whole:
            found = list(filter(self._may_be_a_part, candidates))
        if found:
            self._key = self._key or found[0].key
            node.attach(found[0], self._interval)
        else:
            trouble = _NO_PART_YET if self._transport.is_scheduled else _NO_PART
            node.stand_by(trouble, _RARE_LISTING if self._is_whole else _EAGER_LISTING)

    def _may_be_a_part(self, candidate: protocol.Candidate) -> bool:
        """One that starts late, or anew, may have an address that we have not seen."""
        parts = (node.part for node in self._nodes.values() if node.is_attached and node.part)
        return candidate.key not in self._other_keys and not any(
            candidate.is_whole or part.is_whole or len({candidate.master, part.master} - {""}) > 1
            for part in parts
        )

    def _connect(self, only_untried: bool) -> None:
        nodes = self._nodes.values()
        room = self._transport.most_connecting
        room -= sum(node.is_connecting and not node.is_slow for node in nodes)
        for node in nodes:
            was_connecting = node.is_connecting
            if (room > 0 or node.is_awaited) and not (only_untried and node.has_failed):
                node.connect_if_due()
                room -= node.is_connecting and not was_connecting

    def _pump(self, seconds: float, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not is_done():
            self._transport.flush()
            for key, _ in self._shared.selector.select(max(0.0, deadline - time.monotonic())):
                key.data()
            if time.monotonic() >= deadline:
                return

    def _is_yet_to_start(self) -> bool:
        transport, nodes = self._transport, self._nodes.values()
        is_failing = any(node.has_failed for node in nodes)
        return transport.is_scheduled and not (transport.outcome or is_failing)

    def _no_job(self) -> UserError:
        transport, nodes = self._transport, list(self._nodes.values())
        held = [n for n in nodes if n.has_failed] or [n for n in nodes if n.machine.obstacle]
        if held and (trouble := held[0].trouble):
            problem = f"{held[0].name} {trouble.problem}{_others(len(held) - 1)}"
            return UserError(problem, trouble.remedy)
        if not nodes:
            endings = (m.ending for m in transport.machines() if m.ending and m.ending.code != 0)
            first = min(endings, key=lambda ending: not ending.cause, default=None)
            outcome = transport.outcome
            problem = outcome.notice if outcome else f"{transport.job_name} has no pod that runs"
            remedy = "attach while it runs; with --follow, that waits for it to start"
            return UserError(problem + (f": {first.notice}" if first else ""), remedy)
        problem = f"no torch job was found on {nodes[0].name}{_others(len(nodes) - 1)}"
        if transport.is_scheduled:
            return UserError(problem, "if it has yet to start, attach with --follow, which waits")
        return UserError(problem, "check the hosts, and that you log in as the job's owner")


def _joined(parts: _Parts) -> _Parts:
    """Within one job of a scheduler's, a part that cannot name its master is no job of its own."""
    named = {key: own for key, own in parts.items() if own[0][1].master}
    rest = [part for key, own in parts.items() if key not in named for part in own]
    if len({node for node, _ in rest}) < len(rest):
        return parts  # Two on one node cannot be of one job.
    has_home = any(not own[0][1].is_whole for own in named.values())
    return named if has_home or not rest else named | {rest[0][1].key: rest}


def _others(count: int) -> str:
    return f" and {count} more host{'s' if count > 1 else ''}" if count else ""
