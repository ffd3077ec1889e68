"""The unfinished work that an NCCL backend's watchdog has in hand. No recorder is needed."""

import struct
from typing import NamedTuple

from gputop_dist.model.collectives import UNNAMED_OP, UNNAMED_TRANSFER, Unfinished
from gputop_dist.probes.memory.containers import deque_front, hash_nodes, type_name
from gputop_dist.probes.memory.reading import BadRead, Memory, is_pointer, word, words
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.layouts import LARGEST_COUNT, OP_TYPES, BehindMutexes

# What is looked for lies before a backend's counter, or just behind it.
_WORDS_BEHIND_COUNTER = 16
_WORK = struct.Struct("<qQ?7xQ")
"""From a WorkNCCL's workStartTime_: then its seq_, isP2P_ and numelIn_."""


class Queued(NamedTuple):
    in_flight: bool | None = None
    completed: int | None = None
    oldest: Unfinished | None = None


def _shared_pointer(memory: Memory, fields: tuple[int, ...], to: bytes) -> int | None:
    """Which of the fields begins one. The type of its control block names what it points to."""
    blocks = (at for at, field in enumerate(fields) if at and to in type_name(memory, field))
    return next((at - 1 for at in blocks if is_pointer(fields[at - 1])), None)


class WorkList:
    """ProcessGroupNCCL's workMetaList_ and pgStatus_ (ProcessGroupNCCL.hpp, logger.hpp)."""

    def __init__(
        self, memory: Memory, backend: int, counter_at: int, seq_at: int, offsets: BehindMutexes
    ) -> None:
        self._offsets = offsets
        self._memory, self._seq_at = memory, seq_at
        self._transfers = backend + counter_at + 8
        fields = words(memory, backend, counter_at // 8)
        heads = (backend + 8 * at for at in range(len(fields) - 2))
        self._head = next((head for head in heads if self._is_list(head)), 0)
        if not self._head:
            raise BadRead("no list of work")
        behind = words(memory, backend + counter_at, _WORDS_BEHIND_COUNTER)
        status = _shared_pointer(memory, behind, b"ProcessGroupStatus")
        self._status = None if status is None else behind[status]

    def _is_list(self, head: int) -> bool:
        first, last, size = words(self._memory, head, 3)
        if first == head:
            return last == head and size == 0
        return type_name(self._memory, first + 16).endswith(b"WorkNCCLE")

    def read(self) -> Queued:
        memory = self._memory
        transfers, first = word(memory, self._transfers), word(memory, self._head)
        started = completed = -1
        if self._status:
            _, started, completed = struct.unpack("<3q", memory.read(self._status, 24))
        oldest = None if first == self._head else self._oldest(first + 16, transfers, started)
        if word(memory, self._head) != first:
            raise BadRead("the list moved while it was read")
        # Sends and recvs write their own numbers into the same status.
        is_collectives = 0 <= completed < LARGEST_COUNT and not transfers
        return Queued(oldest is not None, completed if is_collectives else None, oldest)

    def _oldest(self, work: int, transfers: int, last_started: int) -> Unfinished:
        block = self._memory.read(work, self._seq_at - 8 + _WORK.size)
        issued_at, seq, is_p2p, elements = _WORK.unpack_from(block, self._seq_at - 8)
        if seq >= LARGEST_COUNT or not 0 <= issued_at < 1 << 62:
            raise BadRead("not a work")
        op, order = OP_TYPES.get(block[self._offsets.work_op_type], UNNAMED_OP), issued_at / 1e9
        if op in ("send", "recv") or (is_p2p and op == UNNAMED_OP):
            return Unfinished(None, UNNAMED_TRANSFER if op == UNNAMED_OP else op, order=order)
        # The status has the highest number that has started, of either kind, if timing is on.
        has_started = last_started >= seq
        is_known = last_started >= 0 and not (has_started and transfers >= seq)
        return Unfinished(
            seq,
            op,
            elements if elements < LARGEST_COUNT else None,
            # Before torch 2.6 a batch does not say what it is made of.
            may_be_transfer=op == UNNAMED_OP and transfers > 0,
            has_started=has_started if is_known else None,
            order=order,
        )


class StreamQueues:
    """nccl2's workq_, which follows its event_pool_ (nccl2/ProcessGroupNCCL.hpp, WorkNCCL.hpp)."""

    def __init__(
        self, memory: Memory, backend: int, counter_at: int, seq_at: int, offsets: BehindMutexes
    ) -> None:
        self._to_status = offsets.nccl2_status_after_seq
        self._memory, self._backend, self._seq_at = memory, backend, seq_at
        behind = words(memory, backend + counter_at, _WORDS_BEHIND_COUNTER)
        pool = _shared_pointer(memory, behind, b"NCCLEventPool")
        if pool is None:
            raise BadRead("no queues of work")
        self._table = backend + counter_at + 8 * (pool + 2)

    def read(self) -> Queued:
        memory = self._memory
        first, count = words(memory, self._table + 16, 2)
        nodes = list(hash_nodes(memory, first, most=64))
        if len(nodes) != count:
            raise BadRead("the queues moved while they were read")
        fronts = filter(None, (deque_front(memory, node + 16) for node in nodes))
        works = filter(None, [self._work(word(memory, front)) for front in fronts])
        oldest = min(works, key=lambda work: work.order, default=None)
        return Queued(oldest is not None, None, oldest)

    def _work(self, state: int) -> Unfinished | None:
        """None in blocking wait, which has no watchdog: finished work stays until more comes."""
        block = self._memory.read(state, self._seq_at + self._to_status + 4)
        owner, issued_at = struct.unpack_from(f"<Q{layouts.NCCL2_ISSUED_AT - 8}xq", block)
        seq, status = struct.unpack_from(f"<Q{self._to_status - 8}xI", block, self._seq_at)
        if owner != self._backend or seq >= LARGEST_COUNT or status > 4 or issued_at < 0:
            raise BadRead("not a work's state")
        if block[layouts.NCCL2_BLOCKING_WAIT]:
            return None
        return Unfinished(seq, may_be_transfer=True, has_started=status > 0, order=issued_at / 1e9)


READERS: dict[str, type[WorkList | StreamQueues]] = {"nccl": WorkList, "nccl2": StreamQueues}
