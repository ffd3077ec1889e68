"""The monitor's end of one node's series of samples."""

from gputop_dist.model.snapshot import Snapshot
from gputop_dist.sources.remote import protocol
from gputop_dist.sources.wire.decoder import Decoder
from gputop_dist.sources.wire.states.reader import ReportReader
from gputop_dist.sources.wire.tables import Pool


class Stream:
    def __init__(self, pool: Pool, host: str) -> None:
        self._pool, self._host = pool, host
        self._decoder: Decoder | ReportReader | None = None
        self.offset = 0.0
        """From the node's clock to ours. It takes effect when the series starts afresh."""

    @property
    def has_begun(self) -> bool:
        return self._decoder is not None

    def snapshot_in(self, reply: protocol.Changes) -> Snapshot:
        if reply.afresh or self._decoder is None:
            if reply.has_states:
                self._decoder = ReportReader(self._pool, self._host)
            else:
                self._decoder = Decoder(self._pool, self.offset, self._host)
        return self._decoder.decode(reply.data)
