"""Follows one flight recorder while the rank goes on writing to it."""

import bisect
import struct
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from gputop_dist.model.collectives import HISTORY_DEPTH, Collective, Operation
from gputop_dist.model.history import recent, unretired
from gputop_dist.probes.memory.reading import BadRead, Memory, is_pointer, word, words
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.entries import EntryDecoder
from gputop_dist.probes.torch.layouts import BehindMutexes, RingLayout

# While a rank moves, this many of its newest entries are enough. The rest wait until it stops.
_NEW_ENTRIES_PER_LOOK = 64
_SCANNED_SLOTS, _SLOTS_AT_ONCE = 4096, 64
_LARGEST_RING = 1 << 24
# An operation's source line is masked as it is decoded, and more secrets may be known by now.
_LOOKS_AN_OPERATION_LASTS = 10
_QWORD = struct.Struct("<Q")


class UnknownLayout(Exception):
    """The ring has entries, and no known layout fits them."""


class Header(NamedTuple):
    enabled: bool
    begin: int
    end: int
    capacity: int
    most: int
    next: int
    total: int
    """Entries ever recorded, since the last reset."""
    epoch: int

    def next_slot(self, layout: RingLayout) -> int:
        """Up to torch 2.9 `next` stays 0 until the ring is full, and nothing resets `total`."""
        return self.next if layout.has_epoch else self.total % self.most


def read_header(memory: Memory, address: int, offsets: BehindMutexes) -> Header:
    first = offsets.recorder_entries // 8
    fields = words(memory, address, first + len(Header._fields) - 1)
    enabled = fields[0] & 0xFF
    header = Header(bool(enabled), *fields[first:])
    if not (
        enabled <= 1
        and header.enabled == (header.most > 0)
        and header.most <= _LARGEST_RING
        and header.next <= header.most
        and header.total < 1 << 40
        and header.begin <= header.end <= header.capacity
        and (header.capacity == 0 or is_pointer(header.begin))
    ):
        raise BadRead("not a flight recorder")
    return header


class Ring:
    def __init__(self, memory: Memory, address: int, number: int, offsets: BehindMutexes) -> None:
        self._memory = memory
        self._header = partial(read_header, memory, address, offsets)
        self._first_id = number << 40
        self._layout: RingLayout | None = None
        self._epoch = 0
        self._count = 0
        self._complete_at = -1
        self._looks = 0
        self._entries: dict[int, Collective] = {}
        self._unretired: list[int] = []
        self._operations: dict[object, Operation] = {}
        self._decoded_from = 0
        """The oldest record that any of those was decoded from."""
        self._group_ids: dict[str, int] = {}
        self.history: tuple[Collective, ...] = ()
        self.enabled = False

    def refresh(self, decoder_for: Callable[[RingLayout], EntryDecoder]) -> None:
        """Bring `history` up to date. On BadRead it is left as it was."""
        before = self._header()
        self.enabled = before.enabled
        if before.begin == before.end:
            return
        layout = self._layout = self._layout or self._fitting_layout(before, decoder_for)
        epoch = before.epoch if layout.has_epoch else 0
        if epoch != self._epoch or before.total < self._count:
            self._epoch, self._count, self._complete_at = epoch, 0, -1
            self._entries, self._unretired, self.history = {}, [], ()
            self._operations = {}
        # The first look is shallow, to be quick. The second, and any at a standstill, are deep.
        self._looks += 1
        deep = self._complete_at != before.total and (
            self._looks == 2 or self._count == before.total
        )
        # An entry holds on to its code objects, so their addresses are not reused while it lasts.
        is_overwritten = before.total - self._decoded_from >= before.most
        if is_overwritten or not self._operations or self._looks % _LOOKS_AN_OPERATION_LASTS == 0:
            self._operations, self._decoded_from = {}, before.total
        decoder = decoder_for(layout)
        decoder.operations = self._operations
        found: list[tuple[int, int, Collective]] = []
        for record, address, slot in self._slots_to_read(before, layout, deep):
            self._decoded_from = min(self._decoded_from, record)
            try:
                entry = decoder.decode(slot, address, self._first_id + record)
            except BadRead:
                continue
            found.append((record, _QWORD.unpack_from(slot, layout.group_id)[0], entry))
        after = self._header()
        _check_not_moved(before, after, layout)
        # The writer fills a slot before it counts it, so the oldest slot is suspect too.
        self._keep([item for item in found if item[0] > after.total - after.most], after)
        self._count = before.total
        if deep:
            self._complete_at = before.total

    def _fitting_layout(
        self, header: Header, decoder_for: Callable[[RingLayout], EntryDecoder]
    ) -> RingLayout:
        for layout in layouts.RING_LAYOUTS:
            filled, rest = divmod(header.end - header.begin, layout.size)
            if rest or filled > header.most or (header.capacity - header.begin) % layout.size:
                continue
            address = header.begin + (header.next_slot(layout) - 1) % header.most * layout.size
            try:
                if word(self._memory, address) == header.total - 1:
                    decoder_for(layout).decode(self._memory.read(address, layout.size), address, 0)
                    return layout
            except BadRead:
                continue
        if self._header() != header or not header.total:
            raise BadRead("the ring moved while its layout was checked")
        raise UnknownLayout

    def _slots_to_read(
        self, header: Header, layout: RingLayout, deep: bool
    ) -> Iterator[tuple[int, int, bytes]]:
        """Record ids, addresses and bytes of the slots that are new to us or have retired."""
        filled = min(header.total, (header.end - header.begin) // layout.size)
        depth = HISTORY_DEPTH if deep else _NEW_ENTRIES_PER_LOOK
        scanning = deep or not self._count
        reach = _SCANNED_SLOTS if scanning else min(depth, header.total - self._count)
        open_records = (entry_id - self._first_id for entry_id in self._unretired)
        oldest_open = next((r for r in open_records if r >= header.total - filled), header.total)
        reach = min(filled, _SCANNED_SLOTS, max(reach, header.total - oldest_open))
        record = header.total - reach
        while record < header.total:
            # A reset restarts the ids in mid-ring, so a slot is found by counting back from next.
            index = (header.next_slot(layout) - (header.total - record)) % header.most
            run = min(header.total - record, header.most - index, _SLOTS_AT_ONCE)
            start = header.begin + index * layout.size
            block = self._memory.read(start, run * layout.size)
            is_old = record + run <= min(oldest_open, header.total - depth)
            if is_old and 0 not in block[layout.retired :: layout.size]:
                record += run
                continue
            for at in range(0, len(block), layout.size):
                known = self._entries.get(self._first_id + record)
                retired = block[at + layout.retired]
                if known is not None:
                    wanted = retired and not known.retired
                else:
                    wanted = record >= header.total - depth or (scanning and not retired)
                if wanted and _QWORD.unpack_from(block, at)[0] == record:
                    yield record, start + at, block[at : at + layout.size]
                record += 1

    def _keep(self, found: list[tuple[int, int, Collective]], header: Header) -> None:
        # Once its slot is overwritten, an entry's fate can no longer be learned.
        overwritten = self._first_id + header.total - header.most
        lost = {entry_id for entry_id in self._unretired if entry_id <= overwritten}
        if not found and not lost:
            return
        history, known = self.history, self._group_ids
        is_renamed = any(known.get(e.operation.group, own) < own for _, own, e in found)
        changing = [*(entry for _, _, entry in found), *map(self._entries.get, self._unretired)]
        oldest = min(entry.created for entry in changing if entry)
        split = 0 if is_renamed else _settled_before(history, oldest)
        entries = {entry.id: entry for entry in history[split:] if entry.id not in lost}
        for _, group_id, entry in found:
            name = entry.operation.group
            if group_id > known.setdefault(name, group_id):
                # A destroyed group's name has been used again, and its numbers start over.
                known[name] = group_id
                entries = {i: e for i, e in entries.items() if e.operation.group != name}
            if group_id == known[name]:
                entries[entry.id] = entry
        newest = recent(entries.values(), HISTORY_DEPTH)
        start = min(split, max(0, split + len(newest) - HISTORY_DEPTH))
        for entry in (*history[:start], *history[split:]):
            del self._entries[entry.id]
        self._entries |= {entry.id: entry for entry in newest}
        self.history = history[start:split] + newest
        self._unretired = [entry.id for entry in unretired(newest)]


def _settled_before(history: tuple[Collective, ...], moment: float) -> int:
    """Return how many entries a look cannot change, so that it need not go through them all.

    The end of a batch is numbered by the entry before it, and so the two stay together.
    """
    count = max(0, bisect.bisect_left(history, moment, key=attrgetter("created")) - 1)
    while count and history[count].operation.traits.closes_batch:
        count -= 1
    return count


def _check_not_moved(before: Header, after: Header, layout: RingLayout) -> None:
    """The vector reallocates as it fills, and its old entries are then emptied."""
    filled = (after.end - after.begin) // layout.size
    reallocating = after.end == after.capacity and filled < after.most and after.next > filled
    reset = after.total < before.total or (layout.has_epoch and after.epoch != before.epoch)
    if (before.begin, before.capacity) != (after.begin, after.capacity) or reallocating or reset:
        raise BadRead("the ring moved while it was read")
