"""On a node: answers each request for a sample with a snapshot whose ranks have their states."""

from msgspec.structs import replace

from gputop_dist.interpret.job import Interpreter
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.brief import BriefRank
from gputop_dist.sources.source import Source
from gputop_dist.sources.wire.encoder import Encoder


class Sampler:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._interpreter, self._encoder = Interpreter(), Encoder()
        self._ranks: dict[tuple[int, int | None], BriefRank] = {}
        self._host = ""

    def answer(self, request: protocol.Sample) -> protocol.Changes:
        if request.afresh:
            self._encoder, self._host = Encoder(request.offset), request.host
        if request.stacks:
            self.source.request_stacks(request.stacks == "native")
        if request.profile:
            self.source.request_profile()
        self.source.request_history(frozenset(request.focus))
        snapshot, before, self._ranks, ranks = self.source.sample(), self._ranks, {}, []
        for sample in snapshot.ranks:
            key = sample.rank, sample.pid
            self._ranks[key] = own = before.get(key) or BriefRank()
            ranks.append(replace(own.as_asked(sample, request), host=self._host))
        hosts = tuple(replace(host, name=self._host) for host in snapshot.hosts)
        # It interprets just what the monitor gets and records, so a replay gives the same states.
        snapshot = replace(snapshot, ranks=tuple(ranks), hosts=hosts)
        states = self._interpreter.states_of(snapshot)
        told = tuple(replace(sample, state=states[sample.rank]) for sample in ranks)
        data = self._encoder.encode(replace(snapshot, ranks=told), request.brief)
        return protocol.Changes(request.afresh, data)
