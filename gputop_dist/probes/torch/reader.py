"""Reads collectives from c10d's memory, falling back from the recorder's ring to the counters."""

import contextlib
import time

from gputop_dist.model.collectives import HISTORY_DEPTH
from gputop_dist.model.history import recent
from gputop_dist.probes.collectives import Collectives, Naming
from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.machine_code import constant_in
from gputop_dist.probes.memory.reading import BadRead, Memory, Pages, word
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.entries import Annotate, EntryDecoder
from gputop_dist.probes.torch.image import Symbols, TorchImage
from gputop_dist.probes.torch.layouts import RingLayout
from gputop_dist.probes.torch.registry import CounterOffsets, Registry
from gputop_dist.probes.torch.ring import Ring, UnknownLayout
from gputop_dist.probes.torch.search import Variables, named_recorders

_TRIES = 3
_LONGEST_SEARCH_PAUSE = 60.0


class C10dReader:
    def __init__(
        self, memory: Memory, image: TorchImage, symbols: Symbols, annotate: Annotate = list
    ) -> None:
        self._memory = memory
        self._image = image
        self._symbols = symbols
        self._offsets = layouts.BehindMutexes(image.architecture.mutex_size)
        self._annotate = annotate
        self._registry: Registry | None = None
        self._rings: dict[int, Ring] = {}
        self._search_at = 0.0
        self._search_pause = 1.0

    def read_groups(self) -> Collectives:
        registry = self._registry or self._find_registry()
        if registry is None:
            return Collectives("none")
        for _ in range(_TRIES - 1):
            with contextlib.suppress(BadRead):
                return Collectives("counters", *registry.read())
        return Collectives("counters", *registry.read())

    def read(self, naming: Naming) -> Collectives:
        state = self.read_groups()
        members = {group.name: group.members for group in state.groups}

        def decoder_for(layout: RingLayout) -> EntryDecoder:
            # All that an entry points to was written before the ring's header counted it.
            memory, python = Pages(self._memory), self._image.python
            return EntryDecoder(memory, layout, python, members, self._annotate, naming)

        on_gpu = any(group.backend.startswith("nccl") for group in state.groups)
        self._find_rings(state, on_gpu)
        rings, unknown_layout = [], False
        for ring in self._rings.values():
            for _ in range(_TRIES):
                try:
                    ring.refresh(decoder_for)
                except BadRead:
                    continue
                except UnknownLayout:
                    unknown_layout = True
                else:
                    rings.append(ring)
                break
        histories = [ring.history for ring in rings if ring.history]
        if not histories:
            recording = any(ring.enabled for ring in rings) and not unknown_layout
            fresh = recording and not any(group.issued for group in state.groups)
            return state._replace(
                sight="ring" if fresh else state.sight, unknown_layout=unknown_layout
            )
        history = histories[0]
        if len(histories) > 1:
            history = recent((entry for part in histories for entry in part), HISTORY_DEPTH)
        return Collectives("ring", state.rank, state.groups, history, unknown_layout)

    def store_address(self) -> str | None:
        with contextlib.suppress(BadRead):
            if self.read_groups().groups and self._registry:
                return self._registry.store_address()
        return None

    def _symbol(self, role: str, name: bytes) -> int | None:
        return self._symbols(role, name) if role in self._image.libraries else None

    def _getter_offset(self, role: str, name: bytes) -> int | None:
        library = self._image.libraries.get(role)
        getter = elf.exported(self._memory, library.base, name) if library else None
        return constant_in(self._memory, getter, self._image.architecture.member_offset)

    def _search_is_due(self) -> bool:
        """A search costs tens of milliseconds, so a fruitless one is repeated ever more rarely."""
        now = time.monotonic()
        if now < self._search_at:
            return False
        self._search_at = now + self._search_pause
        self._search_pause = min(1.5 * self._search_pause, _LONGEST_SEARCH_PAUSE)
        return True

    def _find_registry(self) -> Registry | None:
        address = self._symbol("cpu", layouts.REGISTRY)
        if address is None and self._search_is_due():
            address = Variables(self._memory, self._image.libraries["cpu"].base).registry()
        if address is None:
            return None
        self._search_at, self._search_pause = 0.0, 1.0
        offsets = CounterOffsets(
            self._getter_offset("cpu", layouts.GLOO_TAG_GETTER),
            self._getter_offset("cpu", layouts.GLOO_SEQ_GETTER),
            self._gpu_counter_offset,
            self._work_seq_offset,
            self._offsets,
        )
        self._registry = Registry(self._memory, address, offsets)
        return self._registry

    def _gpu_counter_offset(self, backend: str) -> int | None:
        if backend == "nccl2":
            getter = self._symbol("cuda", layouts.NCCL2_SEQ_GETTER)
            return constant_in(self._memory, getter, self._image.architecture.member_offset)
        return self._getter_offset("cuda", layouts.NCCL_SEQ_GETTER) if backend == "nccl" else None

    def _work_seq_offset(self, backend: str) -> int | None:
        if backend == "nccl2":
            getter = self._symbol("cuda", layouts.NCCL2_WORK_SEQ_GETTER)
            return constant_in(self._memory, getter, self._image.architecture.inner_offset)
        return self._getter_offset("cuda", layouts.NCCL_WORK_SEQ_GETTER)

    def _find_rings(self, state: Collectives, on_gpu: bool) -> None:
        if self._registry is None:
            return
        roles = ["cpu"]
        # libtorch_cuda's symbols are as slow to read as libtorch_cpu's, and gloo needs none.
        if "cuda" in self._image.libraries and (on_gpu or not state.groups):
            roles.append("cuda")
        statics = [self._symbol("cpu", layouts.CPU_RECORDER)]
        if "cuda" in roles:
            statics += [self._symbol("cuda", name) for name in layouts.NCCL_RECORDERS]
        table = self._symbol("cpu", layouts.NAMED_RECORDERS)
        recorders = [word(self._memory, static) for static in statics if static]
        recorders += named_recorders(self._memory, table) if table else []
        if self._lacks_a_ring(state, recorders) and self._search_is_due():
            for role in roles:
                recorders += Variables(self._memory, self._image.libraries[role].base).recorders(
                    self._offsets
                )
        for address in filter(None, recorders):
            if address not in self._rings:
                self._rings[address] = Ring(self._memory, address, len(self._rings), self._offsets)

    def _lacks_a_ring(self, state: Collectives, found_by_symbol: list[int]) -> bool:
        if found_by_symbol:
            return False
        rings = self._rings.values()
        recorded = {ring.history[-1].operation.backend for ring in rings if ring.history}
        return any(group.issued != 0 and group.backend not in recorded for group in state.groups)
