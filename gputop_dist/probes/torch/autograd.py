"""The count of backward passes that autograd's engine keeps."""

from gputop_dist.probes.memory.reading import BadRead, Memory, word
from gputop_dist.probes.torch.image import Symbols
from gputop_dist.probes.torch.layouts import BACKWARD_PASSES, LARGEST_COUNT


def backward_passes(memory: Memory, symbols: Symbols) -> int | None:
    try:
        count = word(memory, next(filter(None, (symbols("cpu", n) for n in BACKWARD_PASSES)), 0))
    except BadRead:
        return None
    return count if count < LARGEST_COUNT else None
