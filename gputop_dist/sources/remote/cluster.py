"""The source of snapshots for a job on many nodes."""

import selectors
import time
from collections.abc import Callable
from typing import NamedTuple

from gputop_dist.errors import UserError
from gputop_dist.model.snapshot import Snapshot
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.merge import Part, merge
from gputop_dist.sources.remote.node import Node
from gputop_dist.sources.remote.transport import Transport, agent_script
from gputop_dist.sources.wire.tables import Pool

_MOST_CONNECTING = 64
_DEADLINE = 1.0
_PATIENT_DEADLINE = 6.0
_STRAGGLER_SECONDS = 3.0
LARGEST_SMALL_JOB = 256


class Choice(NamedTuple):
    key: str
    description: str


class Cluster:
    def __init__(self, transport: Transport, remote_command: str | None, interval: float) -> None:
        hosts, script = transport.hosts(), agent_script(remote_command)
        wanted = protocol.ListJobs(transport.job_variables())
        self._selector, pool = selectors.DefaultSelector(), Pool()
        self._nodes = [
            Node(host, transport.command(host, script), wanted, self._selector, pool)
            for host in hosts
        ]
        self._interval = interval
        self._key: str | None = None
        self._stacks: str | None = None
        self._focus: frozenset[int] = frozenset()
        self._world_size = 8 * len(hosts)
        self._sampled = self._profiles = False

    def find_jobs(self) -> list[Choice]:
        """Waits for every node, but not long for the last ones once some job has been found."""
        heard, heard_at = 0, time.monotonic()
        while any(self._is_untried(node) or node.is_connecting for node in self._nodes):
            self._connect(only_untried=True)
            self._pump(0.1, lambda: False)
            answered = sum(node.candidates is not None for node in self._nodes)
            if answered != heard:
                heard, heard_at = answered, time.monotonic()
            found = any(node.candidates for node in self._nodes)
            if found and time.monotonic() - heard_at > _STRAGGLER_SECONDS:
                break
        parts: dict[str, list[tuple[Node, protocol.Candidate]]] = {}
        for node in self._nodes:
            for candidate in node.candidates or ():
                parts.setdefault(candidate.key, []).append((node, candidate))
        if not parts:
            raise self._no_job()
        return [
            Choice(
                key, f"{found[0][1].description} on {found[0][0].name}" + _others(len(found) - 1)
            )
            for key, found in parts.items()
        ]

    def choose(self, key: str) -> None:
        self._key = key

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
        self._connect(only_untried=False)
        brief, asked = self._world_size > LARGEST_SMALL_JOB, []
        for node in self._nodes:
            if node.candidates is not None and not node.is_attached:
                self._attach(node)
            if node.is_attached and not node.is_awaited:
                own = (rank.rank for rank in node.snapshot.ranks) if node.snapshot else ()
                focus = tuple(self._focus.intersection(own))
                node.ask(protocol.Sample(False, brief, focus, stacks, self._profiles))
                asked.append(node)

        def all_answered() -> bool:
            while asked and not asked[-1].is_awaited:
                asked.pop()
            return not asked

        self._pump(_PATIENT_DEADLINE if patient else _DEADLINE, all_answered)
        parts = [Part(n.name, n.snapshot, n.trouble, n.clock_error) for n in self._nodes]
        snapshot = merge(parts, time.time())
        self._world_size = snapshot.job.world_size or self._world_size
        return snapshot

    def close(self) -> None:
        for node in self._nodes:
            node.hang_up()
        deadline = time.monotonic() + 1.0
        for node in self._nodes:
            node.close(max(0.0, deadline - time.monotonic()))
        self._selector.close()

    def _attach(self, node: Node) -> None:
        # An elastic restart can change the job's address, but not its launcher.
        found = (c.pid for c in node.candidates or () if c.key == self._key or c.pid == node.pid)
        pid = next(found, None)
        if pid is None:
            node.fail(
                "runs no part of this job", "check the list of hosts, and that node's launcher"
            )
        else:
            node.attach(pid, self._interval)

    def _is_untried(self, node: Node) -> bool:
        return not node.has_failed and not node.is_connecting and node.candidates is None

    def _connect(self, only_untried: bool) -> None:
        room = _MOST_CONNECTING - sum(n.is_connecting and not n.is_slow for n in self._nodes)
        for node in self._nodes:
            was_connecting = node.is_connecting
            if (room > 0 or node.is_awaited) and not (only_untried and node.has_failed):
                node.connect_if_due()
                room -= node.is_connecting and not was_connecting

    def _pump(self, seconds: float, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not is_done():
            for key, _ in self._selector.select(max(0.0, deadline - time.monotonic())):
                key.data()
            if time.monotonic() >= deadline:
                return

    def _no_job(self) -> UserError:
        failed = [node for node in self._nodes if node.has_failed]
        if failed and failed[0].trouble:
            problem, remedy = failed[0].trouble
            return UserError(f"{failed[0].name} {problem}{_others(len(failed) - 1)}", remedy)
        problem = f"no torch job was found on {self._nodes[0].name}{_others(len(self._nodes) - 1)}"
        return UserError(problem, "check the hosts, and that you log in as the job's owner")


def _others(count: int) -> str:
    return f" and {count} more host{'s' if count > 1 else ''}" if count else ""
